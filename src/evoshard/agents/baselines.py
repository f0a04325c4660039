"""The agents that bound every score."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from evoshard.agents.base import Agent, Identity, Rollout
from evoshard.agents.job import AgentResult, Job
from evoshard.agents.snapshot import Keep
from evoshard.errors import Refused, listing
from evoshard.suites.base import Instance, Suite


class Baseline(Agent):
    """It has no settings, and has its patch without any work."""

    is_user_code = False

    @property
    def is_free(self) -> bool:
        return True

    @functools.cached_property
    def identity(self) -> Identity:
        name = type(self).__name__.lower()
        return Identity(name=name, behaviour=name)

    def frozen(self, keep: Keep | None) -> dict[str, Any] | None:
        return None

    def check_tasks(self, suite: Suite, instances: Sequence[Instance]) -> list[str]:
        return []

    def run(self, job: Job) -> AgentResult:
        return AgentResult("finished")


class Gold(Baseline):
    """Answers with the benchmark's own solution."""

    _suite: Suite | None

    def __init__(self, suite: Suite | None = None) -> None:
        """Where no patch is collected, it has the `suite` carry the solution out."""
        super().__init__()
        self._suite = suite

    def check_tasks(self, suite: Suite, instances: Sequence[Instance]) -> list[str]:
        if lacking := [instance.id for instance in instances if not instance.has_gold]:
            gold = "solution/solve.sh" if instances[0].in_place else "gold patch"
            raise Refused(
                f"{suite.name} has no {gold} for {listing(lacking)}. "
                "Add one, or leave those tasks out with --ids."
            )
        return []

    def prediction(self, instance: Instance, repeat: int) -> Rollout | None:
        return Rollout(patch=instance.gold_patch or b"") if instance.collect == "patch" else None

    def run(self, job: Job) -> AgentResult:
        assert self._suite
        instance = self._suite.instances[job.instance_id]
        done = self._suite.solve(instance, job.sandbox, job.deadline.left)
        job.log("assistant", done.text)
        if done.exit_code:
            return AgentResult(
                "crashed", detail=f"The solution exited with status {done.exit_code}."
            )
        return AgentResult("timeout" if done.timed_out else "finished")


class Empty(Baseline):
    """Changes nothing."""

    def prediction(self, instance: Instance, repeat: int) -> Rollout | None:
        return Rollout() if instance.collect == "patch" else None


class NoOp(Baseline):
    """Adds a file that nothing reads. Unlike an empty patch, that has the tests run."""

    PATCH: ClassVar[bytes] = (
        b"diff --git a/.evoshard-noop b/.evoshard-noop\nnew file mode 100644\n"
        b"--- /dev/null\n+++ b/.evoshard-noop\n@@ -0,0 +1 @@\n+This changes nothing.\n"
    )

    def prediction(self, instance: Instance, repeat: int) -> Rollout | None:
        return Rollout(patch=self.PATCH) if instance.collect == "patch" else None
