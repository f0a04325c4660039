"""An attempt whose work lives in its container, as a Harbor task's does, in one step or several.

The container is kept after each turn, so that a fault during the tests costs no second rollout.
"""

import contextlib
import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING

from evoshard.agents.base import Rollout
from evoshard.agents.job import total
from evoshard.errors import DiskFull, Fault
from evoshard.files.stored import Stored, digest
from evoshard.progress import logger
from evoshard.sandboxes.base import Machine
from evoshard.sandboxes.specs import Gone, Kept
from evoshard.suites.base import Verdict
from evoshard.trial.records import StoredRollout

if TYPE_CHECKING:
    from evoshard.trial.lifecycle import TrialRunner


class Checkpoint(Stored):
    """A trial at the end of an agent's turn."""

    kept: Kept
    remembered: bytes
    """What `Suite.remember_machine` gave."""
    turns: tuple[Rollout, ...]
    """One for each step so far."""
    verdicts: tuple[Verdict, ...]
    """On all of them but the last."""

    def noted(self, verdict: Verdict) -> Verdict:
        """The verdict on its last turn, with a remark if the restart may be why that failed."""
        if self.kept.image or verdict.resolved:
            return verdict
        return verdict.noting("The tests were cut off once, and ran again in the same container.")


class ResumableAttempt:
    """One trial's. Its checkpoint lies among the trial's turns until the rollout is stored."""

    def __init__(self, trial: "TrialRunner") -> None:
        self._trial, self._file = trial, trial.files.checkpoint
        self._key = digest(socket.gethostname(), str(trial.files.folder))[:24]
        self._keys: set[str] = set()
        self._last: Checkpoint | None = None

    def run(self) -> StoredRollout:
        """Go on from the checkpoint, or start afresh if there is none or its container is gone."""
        if checkpoint := self.find():
            try:
                return self._take_steps(checkpoint)
            except Gone as gone:
                self.discard()
                told = f"{self._trial.config.trial}: the agent runs again. {gone}"
                self._trial.runtime.notice(told)
        return self._take_steps(None)

    def find(self) -> Checkpoint | None:
        self._last = self._file.find(Checkpoint)
        self._keys |= {self._last.kept.key} if self._last else set()
        return self._last

    def discard(self) -> None:
        """Remove the checkpoint, and the containers and images that were kept for it."""
        if self._keys:
            with contextlib.suppress(OSError):
                self._file.remove()
        while self._keys:
            self._trial.runtime.sandboxes.discard(self._keys.pop())
        self._last = None

    def _take_steps(self, checkpoint: Checkpoint | None) -> StoredRollout:
        """The agent's turn and what is collected after it, for each step that is left."""
        trial = self._trial
        instance, suite = trial.instance, trial.suite
        turns = list(checkpoint.turns) if checkpoint else []
        verdicts = list(checkpoint.verdicts) if checkpoint else []
        with trial.open(checkpoint) as workspace:
            sandbox = workspace.sandbox
            for step in instance.task_steps[len(verdicts) :] or [instance]:
                verdict, is_resumed = None, len(turns) > len(verdicts)
                if instance.task_steps and not is_resumed:
                    if isinstance(sandbox, Machine):
                        self._move_on(sandbox)
                    verdict = suite.prepare_step(step, sandbox)
                if not (verdict or is_resumed):
                    turns.append(trial.run_agent(workspace, step, len(turns)))
                    if isinstance(sandbox, Machine) and not trial.agent.is_free:
                        self._keep(sandbox, turns, verdicts)
                if not verdict:
                    collected = trial.collect(workspace, step, turns[-1])
                    if is_resumed and checkpoint and collected.verdict:
                        noted = checkpoint.noted(collected.verdict)
                        collected = collected.model_copy(update={"verdict": noted})
                    if not instance.task_steps:
                        return collected
                    turns[-1] = turns[-1].model_copy(update={"detail": collected.detail})
                    verdict = collected.verdict or trial.verify_apart(step, collected.files)[0]
                verdicts.append(verdict)
                if final := suite.conclude_steps(instance, verdicts):
                    image = {"image_digest": trial.runtime.sandboxes.digest(sandbox.spec.image)}
                    verdict = final.without(trial.secrets).model_copy(update=image)
                    return StoredRollout(**dict(_joined(turns)), verdict=verdict)
        raise Fault(f"{suite.name} gave no verdict after the last step of {instance.id}.")

    def _keep(
        self, machine: Machine, turns: Sequence[Rollout], verdicts: Sequence[Verdict]
    ) -> None:
        """The container is kept at once. A copy takes longer, but no test can have changed it."""
        remembered = self._trial.suite.remember_machine(machine)
        if machine.full_disk:
            raise DiskFull(machine.full_disk)
        machine.check_room()
        self._keys.add(self._key)
        kept = machine.keep(self._key)
        new = Checkpoint(
            kept=kept, remembered=remembered, turns=tuple(turns), verdicts=tuple(verdicts)
        )
        try:
            self._store(new)
            if self._trial.instance.in_place and (copied := machine.copy(kept)):
                self._store(new.model_copy(update={"kept": copied}))
                machine.release()
        except (Fault, OSError) as error:  # The tests may well run all the same.
            logger.debug("The agent's work could not be kept: %s", error)

    def _move_on(self, machine: Machine) -> None:
        """Before the next step changes the container. A copy can still be returned to."""
        if self._last and not self._last.kept.image:
            self._file.remove()
            self._last = None
        machine.release()

    def _store(self, checkpoint: Checkpoint) -> None:
        self._file.save(checkpoint)
        self._last = checkpoint


def _joined(turns: Sequence[Rollout]) -> Rollout:
    """The rollout of a trial in steps. It ended as its first turn that did not finish."""
    sums = ("cost_usd", "input_tokens", "output_tokens", "agent_seconds")
    totals = {name: total(getattr(each, name) for each in turns) for name in sums}
    exits = [each.agent_exit for each in turns if each.agent_exit != "finished"]
    return Rollout.model_validate(totals).model_copy(
        update={
            "agent_exit": exits[0] if exits else "finished",
            "nodes": tuple(run for each in turns for run in each.nodes or ()),
            "messages": tuple(message for each in turns for message in each.messages),
            "detail": " ".join(dict.fromkeys(each.detail for each in turns if each.detail)) or None,
        }
    )
