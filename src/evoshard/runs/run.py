"""An open run: its shards, what is left to do, and its result."""

import contextlib
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from evoshard.agents.base import Agent
from evoshard.errors import Refused, WorkRemains, counted, listing
from evoshard.progress import listener
from evoshard.runs.config import RunConfig
from evoshard.runs.folder import RunFolder
from evoshard.runs.plan import Shard
from evoshard.runs.summary import Summary, summary_of
from evoshard.trial.lifecycle import Execute, run_trial, run_trials, spent
from evoshard.trial.records import Record, Trial
from evoshard.trial.runtime import Runtime

UNLIKE_ENVIRONMENTS = (
    "were scored in different local environments: another Python, PATH or set of packages. "
    "That can change verdicts. For one environment everywhere, use --sandbox docker."
)


class Run:
    """Made by `open_run`."""

    def __init__(
        self,
        config: RunConfig,
        folder: RunFolder,
        runtime: Runtime,
        agent: Agent,
        shards: Sequence[Shard],
        notices: list[str],
        is_retry: bool = False,
    ) -> None:
        self.config, self.folder, self.runtime = config, folder, runtime
        self.agent, self.shards, self.notices = agent, shards, notices
        self._is_retry = is_retry

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Hold this process's shards. On the way out, stop whatever is still going."""
        with contextlib.ExitStack() as held:
            for shard in self.shards:
                held.enter_context(self.folder.working_on(shard))
            held.enter_context(
                self.runtime.working(self.runtime.owner(s.index) for s in self.shards)
            )
            self.folder.restore_records()
            done = Counter(r.resolved for r in self.folder.records(self.shards) if self._stands(r))
            total = sum(len(shard.ids) for shard in self.shards) * self.config.repeats
            with self.folder.result_lock.lock():
                self.folder.start_shards(self.shards)
                if done.total() < total:
                    self.folder.withdraw_result()
                self._keep_limits()
            if self.config.max_cost is not None:
                self.runtime.count_spending(math.fsum(map(spent, self.folder.spent_files())))
            listener().begin(total, done.total(), done[True])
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
        done = {(r.instance_id, r.repeat) for r in self.folder.records([shard]) if self._stands(r)}
        instances = (self.runtime.suite.instances[each] for each in shard.ids)
        return [
            Trial(instance.id, repeat)
            for _, group in itertools.groupby(instances, lambda each: each.group)
            for repeat, instance in itertools.product(range(self.config.repeats), group)
            if (instance.id, repeat) not in done
        ]

    def is_recorded(self, shard: Shard) -> bool:
        """Whether each of the shard's trials has a record, if only of an error."""
        return sum(1 for _ in self.folder.records([shard])) == len(shard.ids) * self.config.repeats

    def finish(self) -> Summary:
        """Write the folder's result. While others have shards to finish in it, only sum up ours."""
        with self.folder.result_lock.lock():
            started = self.folder.started_shards()
            others = [shard for shard in started if shard not in self.shards]
            waiting = [shard.index for shard in others if not self._is_complete(shard)]
            if not waiting:
                return self.folder.save_result(self._all_records(started))
        listener().notice(
            f"{self.folder.path} gets its records.parquet once shard {listing(waiting)} is done."
        )
        return summary_of(self._all_records(self.shards), self.folder.manifest)

    def image_digests(self) -> dict[str, str]:
        """The images that the folder's trials have been scored in."""
        records = self.folder.records(self.folder.started_shards())
        return {r.image: r.image_digest for r in records if r.image and r.image_digest}

    def _keep_limits(self) -> None:
        """A later `retry` has to go by the time limit and the cap that were given last."""
        stored = self.folder.manifest
        settings = stored.settings | {"max_cost": self.config.max_cost}
        now = stored.model_copy(
            update={"conditions": self.runtime.conditions, "settings": settings}
        )
        if now != stored:
            self.folder.save_manifest(now)

    def _all_records(self, shards: Sequence[Shard]) -> Iterator[Record]:
        digests: dict[str, str] = {}
        local = set()
        for shard in shards:
            for trial in self.folder.manifest.trials(shard):
                record = self.folder.trial(*trial).record.load(Record)
                image, used = record.image, record.image_digest
                if image and used and digests.setdefault(image, used) != used:
                    raise Refused(
                        f"The image digest of {image} differs among the trials of "
                        f"{self.folder.path}. Run it again, with one image and another --out."
                    )
                if used and not image:
                    local.add(used)
                yield record
        if len(local) > 1:
            listener().notice(f"The trials of {self.folder.path} {UNLIKE_ENVIRONMENTS}")

    def _is_complete(self, shard: Shard) -> bool:
        settled = sum(record.status != "error" for record in self.folder.records([shard]))
        return settled == len(shard.ids) * self.config.repeats

    def _stands(self, record: Record) -> bool:
        """Whether the record is final."""
        in_place = self.runtime.suite.instances[record.instance_id].in_place
        if record.tests_ran is False and self._is_retry and not in_place:
            return False
        if record.status == "timeout" and not in_place:  # Else there is nothing to test again.
            reached = record.test_seconds or 0
            return reached >= self.config.timeout and not self.config.rescore_timeouts
        return record.status != "error"
