"""The steps of a trial. What is in the folder decides what is done."""

import contextlib
import dataclasses
import functools
import os
import shutil
import socket
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

from evoshard.agents.base import Agent, Assignment, Rollout
from evoshard.agents.secrets import Secrets
from evoshard.errors import Fault, Refused
from evoshard.files import atomic
from evoshard.files.diffs import mended
from evoshard.files.stored import digest
from evoshard.runs.bench import Bench
from evoshard.runs.folder import TrialFolder
from evoshard.runs.progress import listener
from evoshard.runs.records import Record, Trial
from evoshard.runs.spending import Spending, spent
from evoshard.sandboxes.disk import check_room, full_disk
from evoshard.sandboxes.machine import Machine
from evoshard.scoring.flags import flags_of
from evoshard.scoring.verdict import Verdict
from evoshard.suites.in_place import InPlace
from evoshard.workflows.trace import Trajectory

Result = TypeVar("Result")


def owner_of(folder: Path, *part: object) -> str:
    """The label of the sandboxes of whoever works on this part of a folder, on this machine."""
    return digest(socket.gethostname(), str(folder.resolve()), *part)[:24]


class Seat(NamedTuple):
    """Where an instance's trials belong."""

    owner: str
    """The label of their sandboxes; see `Provider.remove_leaked`."""
    shard: int | None = None


class _Kept(Rollout):
    """A rollout as it is stored."""

    verdict: Verdict | None = None
    """If it was tested in place. In one file, neither can be there without the other."""


class Trials:
    """One agent's trials in one folder. Steps may be called from many threads, and again.

    A step waits out an outage of the engine, and raises `bench.outages.ended` once that is set.
    """

    def __init__(
        self,
        bench: Bench,
        agent: Agent,
        folder: TrialFolder,
        seat_of: Callable[[str], Seat],
        spending: Spending,
    ) -> None:
        self.bench, self.agent, self.folder, self.spending = bench, agent, folder, spending
        self.seat_of = seat_of
        self._faults: Counter[Trial] = Counter()
        self._started: dict[Trial, datetime] = {}
        self._unwritten_usd: defaultdict[Trial, float] = defaultdict(float)

    def rollout(self, trial: Trial) -> _Kept | None:
        return _Kept.load_if_whole(self.folder.rollout_path(trial))

    def image_for(self, trial: Trial) -> str | None:
        """The image that the rest of the trial needs, if any."""
        if not self.bench.images:
            return None
        instance = self.bench.suite.instances[trial.instance_id]
        rollout = self.rollout(trial)
        idle = (rollout.verdict or not rollout.patch) if rollout else self.agent.is_idle(instance)
        return None if idle else self.bench.image_of(instance)

    def keeping_image(self, trial: Trial) -> contextlib.AbstractContextManager[None]:
        """Meanwhile no disk budget, in any process, has the trial's image removed."""
        if self.bench.images and (image := self.image_for(trial)):
            return self.bench.images.keeping(image)
        return contextlib.nullcontext()

    def roll_out(self, trial: Trial) -> None:
        """Have the agent make its attempt, unless that is on disk already.

        Raises Refused, and halts the bench, if the agent finds that no attempt can work.
        """
        if self.rollout(trial):
            return
        rollout = self._step(trial, lambda: self._make_rollout(trial))
        save = functools.partial(self._save_rollout, trial, rollout)
        if rollout.agent_seconds is None:  # No agent worked for it, so it costs little to lose.
            self._step(trial, save)
        else:
            self.bench.outages.insist(save, self.folder.path)
        if self.spending.cap is not None and rollout.cost_usd is None:
            self.bench.notice("The agent reports no cost, or only part, so the cap cannot hold.")

    def score(self, trial: Trial) -> Record:
        """Score the trial's rollout, and record it."""
        return self._step(trial, lambda: self._score(trial))

    def give_up(self, trial: Trial, error: Exception) -> Record:
        """Record that a fault of ours outlasted the retries."""
        detail = str(error) if isinstance(error, Fault) else f"{type(error).__name__}: {error}"
        verdict = Verdict(status="error", detail=detail)
        return self._step(trial, lambda: self._record(trial, self.rollout(trial), verdict, False))

    def _make_rollout(self, trial: Trial) -> Rollout:
        check_room(self.folder.path)
        self._require_image(trial)
        try:
            assignment = self._assignment(trial)
            if isinstance(assignment.instance, InPlace):
                return self._work_in_place(assignment.instance, assignment)
            rollout = self.agent.run(assignment)
        except Refused as refusal:
            self.bench.halted = refusal
            raise
        return rollout.model_copy(update={"patch": mended(rollout.patch)})

    def _work_in_place(self, instance: InPlace, assignment: Assignment) -> Rollout:
        bench, spec = self.bench, assignment.spec
        secrets = Secrets([*instance.secret_names, *self.agent.secret_names])
        try:
            with bench.sandboxes.open(spec) as machine:
                assert isinstance(machine, Machine)
                instance.prepare_for_agent(machine)
                rollout = self.agent.run(dataclasses.replace(assignment, machine=machine))
                timeout = bench.limit("timeout", instance)
                verdict = bench.scorer.verify(instance, machine, spec, timeout)
        except Fault as fault:  # It may quote the task's own programs.
            fault.args = tuple(secrets.hidden(str(each)) for each in fault.args)
            raise
        told = {
            "log": secrets.hidden_in_log(verdict.log),
            "detail": verdict.detail and secrets.hidden(verdict.detail),
        }
        return _Kept(**dict(rollout), verdict=verdict.model_copy(update=told))

    def _save_rollout(self, trial: Trial, rollout: Rollout) -> None:
        rollout.save(self.folder.rollout_path(trial))
        shutil.rmtree(self.folder.journal_path(trial), ignore_errors=True)
        if trial in self._unwritten_usd:
            # The run's own total has counted it already.
            Spending().add(self.folder.spent_path(trial), self._unwritten_usd[trial])
            del self._unwritten_usd[trial]
        if rollout.messages:
            path = self.folder.trajectory_path(trial)
            Trajectory(messages=rollout.messages).save(path, indent=1)

    def _charge(self, trial: Trial, usd: float) -> None:
        """A full disk must not end the agent's turn, where it would pass for the agent's crash."""
        try:
            self.spending.add(self.folder.spent_path(trial), usd)
        except OSError as error:
            if not full_disk(error, self.folder.path):
                raise
            self._unwritten_usd[trial] += usd

    def _require_image(self, trial: Trial) -> None:
        if self.bench.images and (image := self.image_for(trial)):
            self.bench.images.require(image)

    def _score(self, trial: Trial) -> Record:
        self._require_image(trial)
        rollout = _Kept.load(self.folder.rollout_path(trial))
        if rollout.verdict:
            return self._record(trial, rollout, rollout.verdict, False)
        instance = self.bench.suite.instances[trial.instance_id]
        spec = self.bench.spec(instance, self.seat_of(instance.id).owner)
        verdict, cached = self.bench.scorer.score(instance, rollout.patch, spec)
        return self._record(trial, rollout, verdict, cached)

    def _assignment(self, trial: Trial) -> Assignment:
        instance = self.bench.suite.instances[trial.instance_id]
        return Assignment(
            instance=instance,
            repeat=trial.repeat,
            sandboxes=self.bench.sandboxes,
            spec=self.bench.spec(instance, self.seat_of(instance.id).owner),
            timeout=self.bench.limit("agent_timeout", instance),
            charge=functools.partial(self._charge, trial),
            notice=self.bench.notice,
            journal=self.folder.journal_path(trial),
        )

    def _step(self, trial: Trial, work: Callable[[], Result]) -> Result:
        self._started.setdefault(trial, datetime.now(UTC))
        try:
            return self.bench.outages.outlast(work, str(trial), self.folder.path)
        except Exception:
            self._faults[trial] += 1
            raise

    def _record(
        self, trial: Trial, rollout: Rollout | None, verdict: Verdict, cached: bool
    ) -> Record:
        bench, folder = self.bench, self.folder
        instance = bench.suite.instances[trial.instance_id]
        log_path, trajectory = folder.log_path(trial), folder.trajectory_path(trial)
        if verdict.log:
            atomic.write(log_path, verdict.log)
        failed, resolved = verdict.status == "error", verdict.status == "resolved"
        reward = float(resolved) if verdict.reward is None else verdict.reward
        details = (rollout.detail if rollout else None, verdict.detail)
        known_cost = rollout and sum(run.cost_usd or 0 for run in rollout.nodes or ())
        record = Record(
            **(rollout.model_dump(exclude={"detail", "patch", "verdict"}) if rollout else {}),
            **verdict.model_dump(exclude={"format_version", "detail", "log", "reward"}),
            patch=rollout.patch if rollout and not instance.in_place else None,
            instance_id=trial.instance_id,
            repeat=trial.repeat,
            shard=self.seat_of(instance.id).shard,
            repo=instance.repo,
            version=instance.version,
            difficulty=instance.difficulty or None,
            agent=self.agent.identity.name,
            resolved=resolved,
            reward=None if failed else reward,
            flags=flags_of(instance, rollout.patch, verdict) if rollout else (),
            verdict_cached=cached,
            lost_cost_usd=round(spent(folder.spent_path(trial)) - (known_cost or 0), 9) or None,
            attempts=self._faults.pop(trial, 0) + (not failed),
            image=bench.image_of(instance) if bench.sandboxes.kind == "docker" else None,
            detail=" ".join(filter(None, details)) or None,
            log_path=folder.relative(log_path) if verdict.log else None,
            trajectory_path=folder.relative(trajectory) if trajectory.exists() else None,
            worker=f"{socket.gethostname()}:{os.getpid()}",
            started_at=self._started[trial],
            finished_at=datetime.now(UTC),
        )
        record.save(folder.record_path(trial))
        del self._started[trial]
        listener().finished(record)
        return record
