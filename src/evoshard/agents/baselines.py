"""The agents that bound every score."""

from collections.abc import Sequence

from evoshard.agents.base import Agent, Assignment, Identity, Rollout
from evoshard.agents.secrets import Secrets
from evoshard.errors import Refused, listing
from evoshard.suites.base import Instance, Suite
from evoshard.suites.in_place import InPlace
from evoshard.workflows.trace import AgentExit, Message


class Gold(Agent):
    """Answers with the benchmark's own solution."""

    identity = Identity(name="gold", behaviour="gold")

    def check(self, suite: Suite, instances: Sequence[Instance]) -> list[str]:
        if lacking := [instance.id for instance in instances if not instance.has_gold]:
            gold = "solution/solve.sh" if instances[0].in_place else "gold patch"
            raise Refused(
                f"{suite.name} has no {gold} for {listing(lacking)}. "
                "Add one, or leave those tasks out with --ids."
            )
        return []

    def run(self, assignment: Assignment) -> Rollout:
        instance = assignment.instance
        if not (assignment.machine and isinstance(instance, InPlace)):
            return Rollout(patch=instance.gold_patch or b"")
        done = instance.solve(assignment.machine, assignment.timeout)
        agent_exit: AgentExit = "finished"
        detail = None
        if done.timed_out:
            agent_exit, detail = "timeout", f"The solution was stopped after {done.seconds:.0f} s."
        elif done.exit_code:
            agent_exit, detail = "crashed", f"The solution exited with status {done.exit_code}."
        said = Secrets(instance.secret_names).hidden(done.text)
        return Rollout(
            patch=b"",
            agent_exit=agent_exit,
            agent_seconds=done.seconds,
            detail=detail,
            messages=(Message(node="gold", role="assistant", text=said),),
        )


class Empty(Agent):
    """Changes nothing."""

    identity = Identity(name="empty", behaviour="empty")

    def is_idle(self, instance: Instance) -> bool:
        return not instance.in_place

    def run(self, assignment: Assignment) -> Rollout:
        return Rollout(patch=b"")


class NoOp(Agent):
    """Adds a file that nothing reads. Unlike an empty patch, that has the tests run."""

    identity = Identity(name="noop", behaviour="noop")
    PATCH = (
        b"diff --git a/.evoshard-noop b/.evoshard-noop\nnew file mode 100644\n"
        b"--- /dev/null\n+++ b/.evoshard-noop\n@@ -0,0 +1 @@\n+This changes nothing.\n"
    )

    def run(self, assignment: Assignment) -> Rollout:
        return Rollout(patch=self.PATCH)
