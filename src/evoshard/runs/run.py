"""An open run: its shards, what is left to do, and its result."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from evoshard.agents.base import Agent
from evoshard.errors import Refused, WorkRemains, counted, listing
from evoshard.progress import listener
from evoshard.runs.config import RunConfig
from evoshard.runs.decision import StoppingPlan
from evoshard.runs.folder import RunFolder
from evoshard.runs.images import ImageDigests
from evoshard.runs.manifest import Manifest
from evoshard.runs.plan import Shard
from evoshard.runs.summary import Summary, summary_of
from evoshard.store.files import find_many
from evoshard.trial.batch import run_trials
from evoshard.trial.lifecycle import Execute, run_trial
from evoshard.trial.records import Record, Trial, total_spent
from evoshard.trial.runtime import Runtime
from evoshard.trial.streak import Streak, failure_of


class Run:
    """Made by `open_run`."""

    def __init__(
        self,
        config: RunConfig,
        folder: RunFolder,
        manifest: Manifest,
        runtime: Runtime,
        agent: Agent,
        shards: Sequence[Shard],
        notices: list[str],
        *,
        is_retry: bool = False,
    ) -> None:
        self.config, self.folder, self.runtime, self.agent = config, folder, runtime, agent
        self.manifest = manifest
        """As it will be stored once the work starts."""
        self.shards, self.notices, self.is_retry = shards, notices, is_retry
        self._retests = is_retry or not folder.records_file.exists()
        """Whether patches whose tests never ran are scored again."""
        self.has_begun = False
        """Whether the work has started, so that any result in the folder is this run's."""
        self.stopping: StoppingPlan | None = None
        """The test that it follows, with `--until-decided`."""

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Hold this process's shards. On the way out, stop whatever is still going."""
        with contextlib.ExitStack() as held:
            for shard in self.shards:
                held.enter_context(self.folder.working_on(shard, self.runtime.stop.drain))
            held.enter_context(
                self.runtime.working(self.runtime.owner(s.index) for s in self.shards)
            )
            self.folder.restore_records()
            done, resolved, has_worked = 0, 0, False
            for record in self._final_records(self.shards):
                done += 1
                resolved += record.resolved
                has_worked |= not failure_of(record)
            total = sum(len(shard.ids) for shard in self.shards) * self.config.repeats
            with self.folder.result_lock.lock():
                self._store_extent(is_complete=done == total)
            self.has_begun = True
            if limit := self.config.max_streak:
                self.runtime.streak = Streak(self.runtime.stop, limit, total, is_new=not has_worked)
            if self.config.max_cost is not None:
                self.runtime.count_spending(total_spent(self.folder))
            listener().begin(total, done, resolved)
            yield

    def run_shard(self, shard: Shard, execute: Execute = run_trial) -> None:
        """Take a shard's unfinished trials to their records. Raises WorkRemains if any has none."""
        configs = self.runtime.trial_configs(
            self.agent, self.folder.path, self.pending(shard), shard.index
        )
        if errors := run_trials(self.runtime, configs, execute):
            by_cause = defaultdict(list)
            for record in errors:
                by_cause[record.detail].append(Trial(record.instance_id, record.repeat))
            causes = [
                f"\n  {listing(sorted(trials), 3)}: {why}" for why, trials in by_cause.items()
            ]
            failed = counted(len(errors), "trial")
            raise WorkRemains(
                f"Shard {shard.index} failed, with {failed} left:{''.join(causes[:3])}"
            )

    def pending(self, shard: Shard) -> list[Trial]:
        """The shard's unfinished trials, in running order.

        A group's repeats go round by round, so that equal patches are seldom in hand at once,
        where all but one would wait for the same verdict.
        """
        done = {(r.instance_id, r.repeat) for r in self._final_records([shard])}
        instances = (self.runtime.suite.instances[each] for each in shard.ids)
        return [
            Trial(instance.id, repeat)
            for _, group in itertools.groupby(instances, lambda each: each.group)
            for repeat, instance in itertools.product(range(self.config.repeats), group)
            if (instance.id, repeat) not in done
        ]

    def all_pending(self) -> list[Trial]:
        """Those of all its shards. This holds before `working` has restored pruned records, too."""
        pruned = filter(self._stands, self.folder.pruned_records())
        done = {(record.instance_id, record.repeat) for record in pruned}
        return [each for shard in self.shards for each in self.pending(shard) if each not in done]

    def is_recorded(self, shard: Shard) -> bool:
        """Whether each of the shard's trials has a record, if only of an error."""
        return sum(1 for _ in self.folder.records([shard])) == len(shard.ids) * self.config.repeats

    def is_complete(self, shard: Shard) -> bool:
        """Whether each of the shard's trials has a result."""
        settled = sum(record.status != "error" for record in self.folder.records([shard]))
        return settled == len(shard.ids) * self.config.repeats

    def finish(self) -> Summary:
        """Write the folder's result. While others have shards to finish in it, only sum up ours."""
        with self.folder.result_lock.lock():
            started = self.folder.started_shards()
            others = [shard for shard in started if shard not in self.shards]
            waiting = [shard.index for shard in others if not self.is_complete(shard)]
            if not waiting:
                return self.folder.save_result(self._checked_records(started))
        listener().notice(
            f"{self.folder.path} gets its records.parquet once shard {listing(waiting)} is done."
        )
        return summary_of(self._checked_records(self.shards), self.folder.manifest)

    def image_digests(self) -> dict[str, str]:
        """The images that the folder's trials have been scored in."""
        folder = self.folder
        records = itertools.chain(folder.records(folder.started_shards()), folder.pruned_records())
        return {r.image: r.image_digest for r in records if r.image and r.image_digest}

    def _store_extent(self, *, is_complete: bool) -> None:
        """A later `retry` has to go by the trials, the limits and the cap that were given last."""
        folder = self.folder
        stored = folder.manifest_file.load(Manifest)  # Another process may have made it grow.
        added_tasks = set(stored.plan.ids) - set(self.manifest.plan.ids)
        if added_tasks or stored.repeats > self.manifest.repeats:
            raise Refused(f"{folder.path} has just been given more trials. Use `evoshard retry`.")
        given = self.config.model_dump(include={"max_cost", "max_streak"})
        now = self.manifest.model_copy(update={"settings": self.manifest.settings | given})
        has_grown = now.plan.shards != stored.plan.shards or now.repeats != stored.repeats
        if has_grown or not is_complete:
            folder.withdraw_result()
            if not self.stopping:  # It goes on to its end, where a test of fixed size holds.
                folder.decision_file.remove()
                folder.stopping_file.remove()
        if now != stored:
            folder.save_manifest(now)
        folder.start_shards(self.shards)

    def _final_records(self, shards: Sequence[Shard]) -> Iterator[Record]:
        return filter(self._stands, self.folder.records(shards, self.manifest))

    def _checked_records(self, shards: Sequence[Shard]) -> Iterator[Record]:
        """The record of every trial. Raises if one is lacking, or if they mix images."""
        digests = ImageDigests()
        files = list(self.folder.record_files_of(shards).values())
        for file, found in zip(files, find_many(files, Record), strict=True):
            record = found or file.load(Record)  # Which says what is wrong with it.
            digests.add(record.image, record.image_digest, str(self.folder.path))
            yield record
        remedy = "Run it again, with one image and another --out."
        if conflicts := [f"The {each} {remedy}" for each in digests.conflicts()]:
            raise Refused(*conflicts)
        digests.warn_if_local_differ()

    def _stands(self, record: Record) -> bool:
        """Whether the record is final."""
        in_place = self.runtime.suite.instances[record.instance_id].in_place
        if record.tests_ran is False and self._retests and not in_place:
            return False
        if record.status == "timeout" and not in_place:  # Else there is nothing to test again.
            reached = record.test_seconds or 0
            return reached >= self.config.timeout and not self.config.rescore_timeouts
        return record.status != "error"
