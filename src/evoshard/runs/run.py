"""An open run: what is left to do, and each step of a trial. Its folder decides what is done."""

import contextlib
import itertools
import socket
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from evoshard.agents.base import Agent, Assignment, Rollout
from evoshard.errors import Fault, Refused, Stopped, listing
from evoshard.files import atomic
from evoshard.files.stored import digest
from evoshard.runs.config import RunConfig
from evoshard.runs.folder import RunFolder
from evoshard.runs.plan import Shard
from evoshard.runs.pool import Pool
from evoshard.runs.progress import listener
from evoshard.runs.records import Record, Trial, to_batches
from evoshard.runs.summary import Summary, Tally
from evoshard.sandboxes.base import Provider, Spec
from evoshard.scoring.cache import VerdictCache
from evoshard.scoring.patches import mended
from evoshard.scoring.scorer import Scorer
from evoshard.scoring.verdict import Verdict
from evoshard.suites.base import Instance, Suite


class Run:
    """Made by `open_run`. Steps may be called from many threads, and again after a fault."""

    def __init__(
        self,
        config: RunConfig,
        folder: RunFolder,
        suite: Suite,
        agent: Agent,
        sandboxes: Provider,
        shards: Sequence[Shard],
        notices: list[str],
    ) -> None:
        self.config, self.folder, self.suite, self.agent = config, folder, suite, agent
        self.sandboxes, self.shards, self.notices = sandboxes, shards, notices
        self.pool = Pool(config.workers)
        self._scorer = Scorer(
            sandboxes, VerdictCache(), config.timeout, config.cache, not config.rescore_timeouts
        )
        self._shard_of = {each: shard for shard in shards for each in shard.ids}
        self._faults: Counter[Trial] = Counter()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Hold this process's shards. On the way out, stop whatever is still going."""
        with contextlib.ExitStack() as held:
            for shard in self.shards:
                held.enter_context(self.folder.working_on(shard))
                with contextlib.suppress(Fault):  # If the engine is away, the trials will say so.
                    self.sandboxes.remove_leaked(self._owner(shard))
            done = Counter(r.resolved for r in self.folder.records(self.shards) if self._stands(r))
            total = len(self._shard_of) * self.config.repeats
            with self.folder.result_lock():
                self.folder.start_shards(self.shards)
                if done.total() < total:
                    self.folder.withdraw_result()
            listener().begin(total, done.total(), done[True])
            try:
                yield
            finally:
                self.pool.stop()
                self.sandboxes.stop()

    def pending(self, shard: Shard) -> list[Trial]:
        """The shard's unfinished trials, in running order.

        A group's repeats go round by round, so that equal patches are seldom in hand at once,
        where all but one would wait for the same verdict.
        """
        done = {(r.instance_id, r.repeat) for r in self.folder.records([shard]) if self._stands(r)}
        instances = (self.suite.instances[each] for each in shard.ids)
        return [
            Trial(instance.id, repeat)
            for _, group in itertools.groupby(instances, lambda each: (each.repo, each.version))
            for repeat, instance in itertools.product(range(self.config.repeats), group)
            if (instance.id, repeat) not in done
        ]

    def roll_out(self, trial: Trial) -> None:
        """Have the agent make its attempt, unless that is on disk already."""
        if self._rollout(trial):
            return
        with self._step(trial):
            instance = self.suite.instances[trial.instance_id]
            rollout = self.agent.run(Assignment(instance, trial.repeat))
            rollout = rollout.model_copy(update={"patch": mended(rollout.patch)})
            rollout.save(self.folder.rollout_path(trial))

    def score(self, trial: Trial) -> Record:
        """Score the trial's rollout, and record it."""
        with self._step(trial):
            rollout = Rollout.load(self.folder.rollout_path(trial))
            instance = self.suite.instances[trial.instance_id]
            verdict, cached = self._scorer.score(instance, rollout.patch, self._spec(instance))
            return self._record(trial, rollout, verdict, cached)

    def give_up(self, trial: Trial, error: Exception) -> Record:
        """Record that a fault of ours outlasted the retries."""
        detail = str(error) if isinstance(error, Fault) else f"{type(error).__name__}: {error}"
        verdict = Verdict(status="error", detail=detail)
        return self._record(trial, self._rollout(trial), verdict, False)

    def finish(self) -> Summary:
        """Write the folder's result. While others have shards to finish in it, only sum up ours."""
        with self.folder.result_lock():
            started = self.folder.started_shards()
            others = [shard for shard in started if shard not in self.shards]
            waiting = [shard.index for shard in others if not self._is_complete(shard)]
            if not waiting:
                return self.folder.save_result(self._all_records(started))
        listener().notice(
            f"{self.folder.path} gets its records.parquet once shard {listing(waiting)} is done."
        )
        tally = Tally()
        for batch in to_batches(self._all_records(self.shards)):
            tally.add(batch)
        return tally.summary(self.folder.manifest)

    def image_of(self, instance: Instance) -> str:
        return instance.image or self.config.image

    def image_digests(self) -> dict[str, str]:
        """The images that the folder's trials have been scored in."""
        records = self.folder.records(self.folder.started_shards())
        return {r.image: r.image_digest for r in records if r.image and r.image_digest}

    def _all_records(self, shards: Sequence[Shard]) -> Iterator[Record]:
        digests: dict[str, str] = {}
        for shard in shards:
            for trial in self.folder.manifest.trials(shard):
                record = Record.load(self.folder.record_path(trial))
                image, used = record.image, record.image_digest
                if image and used and digests.setdefault(image, used) != used:
                    raise Refused(
                        f"The image digest of {image} differs among the trials of "
                        f"{self.folder.path}. Run it again, with one image and another --out."
                    )
                yield record

    def _is_complete(self, shard: Shard) -> bool:
        settled = sum(record.status != "error" for record in self.folder.records([shard]))
        return settled == len(shard.ids) * self.config.repeats

    def _stands(self, record: Record) -> bool:
        """Whether the record is final."""
        if record.status == "timeout":
            reached = record.test_seconds or 0
            return reached >= self.config.timeout and not self.config.rescore_timeouts
        return record.status != "error"

    @contextlib.contextmanager
    def _step(self, trial: Trial) -> Iterator[None]:
        if self.sandboxes.stopped.is_set():
            raise Stopped
        try:
            yield
        except Exception:
            self._faults[trial] += 1
            raise

    def _rollout(self, trial: Trial) -> Rollout | None:
        return Rollout.load_if_whole(self.folder.rollout_path(trial))

    def _owner(self, shard: Shard) -> str:
        return digest(socket.gethostname(), str(self.folder.path.resolve()), shard.index)[:24]

    def _spec(self, instance: Instance) -> Spec:
        return Spec(
            image=self.image_of(instance),
            workdir=instance.workdir,
            owner=self._owner(self._shard_of[instance.id]),
            network=self.config.network,
            cpus=self.config.cpus,
            memory_bytes=self.config.memory,
            capabilities=instance.capabilities,
        )

    def _record(
        self, trial: Trial, rollout: Rollout | None, verdict: Verdict, cached: bool
    ) -> Record:
        instance = self.suite.instances[trial.instance_id]
        log_path = self.folder.trial_path(trial, "test_output.txt")
        if verdict.log:
            atomic.write(log_path, verdict.log)
        failed = verdict.status == "error"
        details = (rollout.detail if rollout else None, verdict.detail)
        record = Record(
            **(rollout.model_dump(exclude={"detail"}) if rollout else {}),
            **verdict.model_dump(exclude={"format_version", "detail", "log"}),
            instance_id=trial.instance_id,
            repeat=trial.repeat,
            shard=self._shard_of[instance.id].index,
            repo=instance.repo,
            version=instance.version,
            difficulty=instance.difficulty or None,
            agent=self.agent.identity.name,
            resolved=verdict.status == "resolved",
            reward=None if failed else float(verdict.status == "resolved"),
            flags=(),
            verdict_cached=cached,
            attempts=self._faults.pop(trial, 0) + (not failed),
            image=self.image_of(instance) if self.sandboxes.kind == "docker" else None,
            detail=" ".join(filter(None, details)) or None,
            log_path=str(log_path.relative_to(self.folder.path)) if verdict.log else None,
            finished_at=datetime.now(UTC),
        )
        record.save(self.folder.record_path(trial))
        listener().finished(record)
        return record
