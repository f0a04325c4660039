"""The agents that bound every score."""

from collections.abc import Sequence

from evoshard.agents.base import Agent, Assignment, Identity, Rollout
from evoshard.errors import Refused, listing
from evoshard.suites.base import Instance, Suite


class Gold(Agent):
    """Answers with the benchmark's own solution."""

    identity = Identity(name="gold", behaviour="gold")

    def check(self, suite: Suite, instances: Sequence[Instance]) -> list[str]:
        if lacking := [instance.id for instance in instances if not instance.gold_patch]:
            raise Refused(
                f"{suite.name} has no gold patch for {listing(lacking)}. "
                "Add one, or leave those tasks out with --ids."
            )
        return []

    def run(self, assignment: Assignment) -> Rollout:
        return Rollout(patch=assignment.instance.gold_patch or b"")


class Empty(Agent):
    """Changes nothing."""

    identity = Identity(name="empty", behaviour="empty")

    def is_idle(self, instance: Instance) -> bool:
        return True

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
