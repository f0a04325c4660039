"""Runs an agent only until it is known whether it beats a baseline. The rule is in stats/."""

import functools
import itertools
import random
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path

from evoshard.comparing.results import Results, shared_ids
from evoshard.comparing.warnings import find_selection
from evoshard.comparing.wording import early_sentence
from evoshard.errors import EvoshardError, Refused, WorkRemains, listing
from evoshard.progress import listener
from evoshard.runs.config import RunConfig
from evoshard.runs.decision import Decision, StoppingPlan
from evoshard.runs.folder import RunFolder
from evoshard.runs.opening import prepare_run, store_run
from evoshard.runs.run import Run
from evoshard.runs.summary import Summary, summary_of
from evoshard.stats import sequential
from evoshard.stats.sequential import StoppingRule
from evoshard.threads import in_background
from evoshard.trial.batch import run_trials
from evoshard.trial.config import TrialConfig, TrialResult
from evoshard.trial.lifecycle import Execute, run_trial
from evoshard.trial.records import Record, Trial

_TURNED: dict[str, sequential.Verdict] = {"improved": "worse", "worse": "improved", "open": "open"}


class Decided(EvoshardError):
    """The reason for which a run that has its answer starts no more trials."""


def open_checked(config: RunConfig, *, retry: bool = False) -> Run:
    """As `open_run`, and with the baseline checked before anything is written."""
    run = prepare_run(config, retry=retry)
    run.notices += check_baseline(run)
    return store_run(run)


def read_baseline(path: Path, run: Run) -> Results:
    """Raises Refused unless the run can be compared with it."""
    if path.resolve() == run.config.out.resolve():
        raise Refused(f"The baseline {path} is this run's own folder. Name another.")
    try:
        base = Results(path)
    except Refused as refusal:
        raise Refused(*(f"baseline: {each}" for each in refusal.problems)) from None
    if base.by_id.keys().isdisjoint(run.manifest.plan.ids):
        raise Refused(
            f"The baseline {base.path} has none of this run's tasks: it has "
            f"{listing(sorted(base.by_id), 2)}. Name a run of {run.config.tasks}."
        )
    return base


def check_baseline(run: Run) -> list[str]:
    """Before anything is spent: raise Refused, or say what the comparison can settle."""
    config = run.config
    if not config.baseline:
        return []
    if run.is_retry and not RunFolder(config.baseline).exists():
        run.stopping = run.folder.stopping_file.find(StoppingPlan) if config.until_decided else None
        gone = f"The baseline is no longer at {config.baseline}"
        if run.stopping:
            return [f"{gone}, so the test goes by the run's own copy of its scores."]
        if not (config.until_decided or config.fail_if_worse):
            return [f"{gone}, so the run is not compared with it."]
    base, ids = read_baseline(config.baseline, run), run.manifest.plan.ids
    shared = base.by_id.keys() & ids
    notices = []
    if base.manifest.source.digest != run.manifest.source.digest:
        notices.append(
            f"The baseline ran on {base.manifest.source.name}, whose content differs from this "
            "run's tasks. A verdict holds only if the shared ids mean the same tasks and tests."
        )
    if len(shared) < len(ids):
        rest = "are not run" if config.until_decided else "cannot be compared"
        notices.append(
            f"The baseline has {len(shared):,} of this run's {len(ids):,} tasks. The others {rest}."
        )
    if not config.until_decided:
        return notices
    if not base.finished and not base.stopping:
        raise Refused(
            f"The baseline {base.path} is unfinished, and its quick trials are no fair sample. "
            f"Finish it with `evoshard retry {base.path}`."
        )
    if favours := base.outcome_that_chose(shared):
        raise Refused(
            f"These tasks seem chosen by the {favours} of {base.path}, so even the same agent "
            "would get a verdict. Give all tasks, or --sample."
        )
    run.stopping = _plan(run, base, sorted(shared))
    if unscored := sorted(shared - set(run.stopping.order)):
        notices.append(
            f"{listing(unscored, 3)}: left out, as a fault kept the baseline from a score."
        )
    if (before := run.folder.stopping_file.find(StoppingPlan)) and before != run.stopping:
        notices.append(
            "The tasks, the baseline or the margin have changed, so this is a new test. "
            "Each further test of one run is one more chance of a false verdict."
        )
    return notices + rule_of(run.stopping).check()


def _plan(run: Run, base: Results, ids: list[str]) -> StoppingPlan:
    config, agent = run.config, run.agent.identity
    # Each agent gets an order of its own, so that no prompt can be tuned to the first tasks.
    random.Random(f"{agent.name} {agent.behaviour}").shuffle(ids)
    if base.manifest.kind != "import":  # An import's error may be a bad patch; ours is no score.
        ids = [each for each in ids if not base.by_id[each].errors]
    ids = [each for each in ids if not base.by_id[each].untested]
    before = run.folder.stopping_file.find(StoppingPlan)
    return StoppingPlan(
        order=tuple(ids),
        baseline_scores=tuple(base.by_id[each].score.rate for each in ids),
        equal_repeats=all(base.by_id[each].trials == config.repeats for each in ids),
        margin=None if config.margin is None else config.margin / 100,
        gate=config.fail_if_worse,
        left_out=before.left_out if before else (),
    )


def rule_of(plan: StoppingPlan) -> StoppingRule:
    scores = list(_baseline(plan).values())
    return StoppingRule(
        max(len(scores), 1),
        margin=plan.margin,
        baseline=scores or None,
        equal_repeats=plan.equal_repeats,
        gate=plan.gate,
    )


def _baseline(plan: StoppingPlan) -> dict[str, float]:
    scores = zip(plan.order, plan.baseline_scores, strict=True)
    return {name: score for name, score in scores if name not in plan.left_out}


def decide(plan: StoppingPlan, scores: Mapping[str, float], baseline: str, trials: int) -> Decision:
    """Judge the tasks that have a score, up to the first in the order that has none."""
    base = _baseline(plan)
    prefix = list(itertools.takewhile(scores.__contains__, base))
    found = rule_of(plan).decide([base[each] for each in prefix], [scores[each] for each in prefix])
    return Decision(
        **found._asdict(),
        sentence=early_sentence(found, len(base), plan.margin),
        planned_tasks=len(base),
        trials=trials,
        baseline=baseline,
        margin=None if plan.margin is None else round(100 * plan.margin, 9),
    )


def run_until_decided(run: Run, execute: Execute = run_trial) -> Summary:
    """In place of running the shards and merging, inside `run.working()`."""
    return _SequentialRun(run, execute).run()


class _SequentialRun:
    def __init__(self, run: Run, execute: Execute) -> None:
        assert run.stopping
        self._run, self._plan, self._execute = run, run.stopping, execute
        self._pending = set(run.all_pending())
        self._passed: dict[Trial, bool] = {}
        self._failed_before: set[Trial] = set()
        for record in run.folder.records(run.shards):
            trial = Trial(record.instance_id, record.repeat)
            if record.status == "error":
                self._failed_before.add(trial)
            elif trial not in self._pending:
                self._passed[trial] = record.resolved
        self._lock = threading.Lock()
        self._started = threading.Semaphore(0)
        self._decision: Decision | None = None

    def run(self) -> Summary:
        run = self._run
        run.folder.decision_file.remove()
        run.folder.stopping_file.save(self._plan, indent=1)
        self._look()
        self._start_in_order()
        records = list(run.folder.records(run.shards))
        assert self._decision
        if (streak := run.runtime.streak) and streak.reason:  # Such failures are no evidence.
            raise streak.reason
        if self._decision.verdict == "open":
            raise run.runtime.stop.reason or WorkRemains("The run ended before its decision.")
        decision = self._decision.model_copy(update={"trials": run.folder.trials_begun()})
        run.folder.decision_file.save(decision, indent=2)
        is_whole = all(map(run.is_complete, run.shards))
        summary = run.finish() if is_whole else summary_of(records, run.manifest)
        return summary.model_copy(update={"decision": decision})

    def _start_in_order(self) -> None:
        """A batch is handed over as the last one has started, and its images are pulled meanwhile.

        Within a batch, trials start as their images arrive.
        """
        run, stop = self._run, self._run.runtime.stop
        shard_of = {name: shard.index for shard in run.shards for name in shard.ids}
        order = itertools.product(_baseline(self._plan), range(run.config.repeats))
        due = [trial for trial in itertools.starmap(Trial, order) if trial in self._pending]
        size, batches = max(run.config.workers, 4), list[Future[list[Record]]]()
        for start in range(0, len(due), size):
            if stop.reason or any(each.done() and each.exception() for each in batches):
                break
            configs = []
            for trial in due[start : start + size]:
                shard = shard_of[trial.instance_id]
                configs += run.runtime.trial_configs(run.agent, run.folder.path, [trial], shard)
            batches.append(
                in_background(functools.partial(run_trials, run.runtime, configs, self._take))
            )
            waiting = len(configs)
            while waiting and not batches[-1].done():
                waiting -= self._started.acquire(timeout=0.1)
        for batch in batches:
            if (error := batch.exception()) and error is not stop.reason:
                raise error

    def _take(self, config: TrialConfig) -> TrialResult:
        self._started.release()
        result = self._execute(config)
        with self._lock:
            if result.record and result.record.status == "error":
                self._note_error(config.trial, result.record)
            elif result.record:
                self._passed[config.trial] = result.record.resolved
            self._look()
        return result

    def _note_error(self, trial: Trial, record: Record) -> None:
        """No later task counts until this one does, so to go on would be to spend for nothing."""
        if self._decision and self._decision.verdict != "open":
            return
        if trial not in self._failed_before:
            told = f"The decision waits for {trial}, which met a fault: {record.detail}"
            remedy = "If it fails again on a retry, it is left out."
            self._run.runtime.stop.drain(WorkRemains(f"{told}\n{remedy}"))
            return
        left_out = (*self._plan.left_out, trial.instance_id)
        self._plan = self._plan.model_copy(update={"left_out": left_out})
        self._run.folder.stopping_file.save(self._plan, indent=1)
        listener().notice(f"{trial.instance_id} failed again, and is left out: {record.detail}")

    def _look(self) -> None:
        if self._decision and self._decision.verdict != "open":
            return
        repeats, scores = range(self._run.config.repeats), {}
        for name in _baseline(self._plan):
            outcomes = [self._passed.get(Trial(name, repeat)) for repeat in repeats]
            if None in outcomes:
                break
            scores[name] = outcomes.count(True) / len(outcomes)
        before = self._decision
        self._decision = decide(self._plan, scores, str(self._run.config.baseline), 0)
        if self._decision.tasks != (before.tasks if before else 0):
            listener().looked(self._decision)
        if self._decision.verdict != "open":
            self._run.runtime.stop.drain(Decided(self._decision.sentence))


def early_decision(base: Results, new: Results) -> Decision | None:
    """For two runs of which one stops by its results, where a fixed-size test would not hold."""
    stopped, other = (new, base) if new.stopping else (base, new)
    if not (plan := stopped.stopping):
        return None
    theirs = {name: own.score.rate for name, own in other.by_id.items()}
    whole = {
        name: own.score.rate
        for name, own in stopped.by_id.items()
        if own.trials == stopped.manifest.repeats and not own.errors
    }
    if [theirs.get(name) for name in plan.order] != list(plan.baseline_scores):
        # It is not the run's baseline. The rule's bounds hold whenever it is stopped, so also for
        # another, unless that one's tasks were picked by their outcomes.
        if find_selection(base, new, shared_ids([base, new])):
            return None
        order = tuple(name for name in plan.order if name in theirs)
        equal = all(other.by_id[name].trials == stopped.manifest.repeats for name in order)
        changes = {"baseline_scores": tuple(theirs[name] for name in order), "equal_repeats": equal}
        plan = plan.model_copy(update={"order": order, "margin": None, **changes})
    found = decide(plan, whole, str(other.path), 0)
    if stopped is new:
        return found
    low, high = found.interval
    turned = sequential.Decision(
        _TURNED.get(found.verdict, "inconclusive"), found.tasks, -found.difference, (-high, -low)
    )
    sentence = early_sentence(turned, found.planned_tasks, None)
    return found.model_copy(update={**turned._asdict(), "sentence": sentence})
