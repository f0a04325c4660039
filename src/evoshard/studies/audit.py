"""The audit's test: the order of the holdout tasks, when to stop, and the verdict."""

import itertools
import math
import random
from collections import defaultdict
from typing import NamedTuple

from evoshard.search.history import mean
from evoshard.search.models import Evaluation, Request
from evoshard.stats.cheaper import CostFinding, judge_cheaper, tasks_needed
from evoshard.stats.paired import Conclusion, judge_differences
from evoshard.stats.power import detectable_gain
from evoshard.stats.sequential import StoppingRule
from evoshard.studies.config import StudyConfig

Side = list[list[Evaluation]]
"""One candidate's holdout trials, by task."""


class AuditFinding(NamedTuple):
    verdict: Conclusion
    difference: float
    interval: tuple[float, float]
    p_value: float | None
    """None if the stopping rule judged, or the objective is `cheaper`. Both go by intervals."""
    detectable_gain: float | None
    stopped_early: bool
    seed: Side
    """Like the champion's, only of the tasks that the verdict rests on."""
    champion: Side
    cost: CostFinding | None = None
    """Under the objective `cheaper`."""


def holdout_order(config: StudyConfig) -> list[str]:
    """A seeded shuffle, so that any first part of it is a fair sample."""
    holdout = sorted(config.holdout)
    return random.Random(config.random_seed).sample(holdout, len(holdout))


def stopping_rule(config: StudyConfig) -> StoppingRule | None:
    """None where the audit looks only once, at all holdout tasks."""
    if config.full_audit or config.holdout_each_generation or config.objective == "cheaper":
        return None
    rule = StoppingRule(len(config.holdout))
    return rule if len(rule.looks) > 1 else None


def task_scores(side: Side) -> list[float]:
    return [mean(each.score for each in repeats) for repeats in side]


def task_differences(seed: Side, champion: Side) -> list[float]:
    """Rounded, so that a tie of averages is no gain."""
    pairs = zip(task_scores(seed), task_scores(champion), strict=True)
    return [round(new - old, 12) for old, new in pairs]


def margin_statement(config: StudyConfig) -> str:
    """What the holdout can show under the objective `cheaper`, as the rest of a sentence."""
    tasks, (fewest, likely) = len(config.holdout), tasks_needed(config.margin / 100)
    claim = f"show that an equal champion is within {config.margin:g} points of the seed"
    if tasks >= likely:
        return f"can {claim} (80% power)."
    return (
        f"{'cannot' if tasks < fewest else 'may not'} {claim}. That takes {fewest:,} if every task "
        f"ties, and about {likely:,} with a noisy agent. Hold out more, or raise margin."
    )


def _task_cost(repeats: list[Evaluation]) -> float | None:
    costs = [each.cost_usd for each in repeats]
    return None if None in costs else mean(costs)


class Audit:
    """It keeps no results, so a study that is resumed comes to the same verdict."""

    def __init__(self, config: StudyConfig, seed: str, champion: str) -> None:
        self._config, self._seed, self._champion = config, seed, champion
        self.order = holdout_order(config)
        # A seed that stayed champion ties with itself, so no look could end its audit.
        self._rule = stopping_rule(config) if seed != champion else None
        self.requests = [
            Request(key, instance, repeat)
            for instance in self.order
            for repeat in range(config.audit_repeats)
            for key in dict.fromkeys([champion, seed])
        ]
        """All of its trials, in the order in which they start."""

    def next_trials(self, results: list[Evaluation]) -> list[Request]:
        """Those up to the next look, and a few more where workers would else be idle."""
        known = {each.request for each in results}
        due = [each for each in self.requests if each not in known]
        if not self._rule or not due:
            return due
        seed, champion = self._pairs(results)
        if self._rule.decide(task_scores(seed), task_scores(champion)).verdict != "open":
            return []
        look = next(tasks for tasks in self._rule.looks if tasks > len(seed))
        tasks = set(self.order[:look])
        needed = sum(each.instance_id in tasks for each in due)
        workers = self._config.workers
        return due[: math.ceil(needed / workers) * workers]

    def judge(self, results: list[Evaluation]) -> AuditFinding:
        seed, champion = self._pairs(results)
        differences = task_differences(seed, champion)
        if self._config.objective == "cheaper":
            costs = [(_task_cost(a), _task_cost(b)) for a, b in zip(seed, champion, strict=True)]
            return AuditFinding(
                **judge_cheaper(differences, costs, self._config.margin / 100)._asdict(),
                p_value=None,
                detectable_gain=None,
                stopped_early=False,
                seed=seed,
                champion=champion,
            )
        # If the budget ended the audit before its first look, this is the only one.
        if not self._rule or len(seed) < self._rule.looks[0]:
            exact = judge_differences(differences)
            return AuditFinding(
                **exact._asdict(),
                detectable_gain=detectable_gain(len(seed)),
                stopped_early=False,
                seed=seed,
                champion=champion,
            )
        verdict, tasks, difference, interval = self._rule.decide(
            task_scores(seed), task_scores(champion)
        )
        is_early = verdict != "open" and tasks < len(self.order)
        return AuditFinding(
            verdict if verdict == "improved" or verdict == "worse" else "inconclusive",
            difference,
            interval,
            p_value=None,
            detectable_gain=detectable_gain(len(self.order) if is_early else tasks),
            stopped_early=is_early,
            seed=seed[:tasks],
            champion=champion[:tasks],
        )

    def _pairs(self, results: list[Evaluation]) -> tuple[Side, Side]:
        """Both sides' trials by task, up to the first task on which one is missing."""
        trials = defaultdict(list)
        for each in results:
            trials[each.behaviour, each.instance_id].append(each)
        sides, repeats = (self._seed, self._champion), self._config.audit_repeats
        whole = itertools.takewhile(
            lambda task: all(len(trials[key, task]) == repeats for key in sides), self.order
        )
        tasks = list(whole)
        seed, champion = ([trials[key, task] for task in tasks] for key in sides)
        return seed, champion
