"""Evolving text files, beside gepa with its reflection and merge on, and one scripted reflector.

python benchmarks/evolving_files.py
"""

import argparse
import functools
import importlib.metadata
import logging
import math
import os
import random
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

# The matrices are small, so more threads only get in each other's way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import gepa
import numpy as np
from search import spread
from worlds import HOLDOUT, solo

from evoshard.search.constraints import Constraints
from evoshard.search.engine import Search
from evoshard.search.file_proposer import FileProposer
from evoshard.search.files import FileSpace
from evoshard.search.models import Outcome, SearchState
from evoshard.search.proposal import Reply
from evoshard.studies.config import StudyConfig
from evoshard.studies.editors import Briefing, ModelEditor
from evoshard.studies.evaluator import Evaluator
from evoshard.studies.models import StudyState
from evoshard.studies.study import Study

SEED = {name: f"# {name}\n" for name in ("AGENTS.md", "skills/debugging.md", "skills/testing.md")}
TRAINING, UNSEEN = 120, 4000
PITFALLS, HARMLESS, HARMFUL = 30, 40, 20
TOPICS = PITFALLS + HARMLESS + HARMFUL
WORLDS = {
    "noisy": {},
    "deterministic": {"noisy": False},
    "misleading": {"true_hints": 0.3, "false_hints": 0.7},
}
GEPAS = {
    "gepa": {},
    "gepa, minibatch 8": {"reflection_minibatch_size": 8},
    "gepa, 8, current best": {
        "reflection_minibatch_size": 8,
        "candidate_selection_strategy": "current_best",
    },
}


class Hints(Evaluator):
    """Simulated. A task has up to two pitfalls, and each costs 3 logits unless a file has its rule.

    A failure may name one of its pitfalls, and may name a topic whose rule does nothing or does
    harm. Every rule also costs a little, as a longer prompt does.
    """

    def __init__(self, random_seed, *, noisy=True, true_hints=0.7, false_hints=0.3, null=False):
        draw = np.random.default_rng(random_seed)
        count = TRAINING + HOLDOUT + UNSEEN
        frequency = 1 / np.arange(2, PITFALLS + 2)
        self._pitfalls = draw.choice(PITFALLS, (count, 2), p=frequency / frequency.sum())
        self._has = draw.random((count, 2)) < 0.55
        self._ease = draw.normal(1.5, 2, count) + (0 if noisy else draw.logistic(size=count))
        self._noisy, self._null, self._hints = noisy, null, (true_hints, false_hints)
        self._rng = random.Random(f"world {random_seed}")
        names = [f"task-{n}" for n in range(TRAINING + HOLDOUT)]
        self.training, self.holdout = names[:TRAINING], names[TRAINING:]
        self.spent = 0

    def roll_out(self, files: Mapping[str, str], task: str) -> tuple[float, str]:
        self.spent += 1
        rng, number, rules = self._rng, int(task[5:]), rules_in(files)
        own = self._pitfalls[number][self._has[number]].tolist()
        missed = [each for each in own if each not in rules]
        logit = self._ease[number] - 3 * len(own if self._null else missed) - self._harm(rules)
        if (rng.random() < 1 / (1 + math.exp(-logit))) if self._noisy else logit > 0:
            return 1.0, "The tests passed."
        topics = [rng.choice(missed)] if missed and rng.random() < self._hints[0] else []
        topics += [rng.randrange(PITFALLS, TOPICS)] if rng.random() < self._hints[1] else []
        return 0.0, " ".join(["The tests failed.", *(f"HINT {each}." for each in topics)])

    def gain(self, files: Mapping[str, str]) -> float:
        """In points over the seed, on tasks that no search or audit has seen."""
        return 100 * (self._truth(rules_in(files)) - self._truth(frozenset()))

    def reflect(self, prompt: str, text: str) -> str:
        """The reflector of both: it adds rules for the two topics that a prompt hints at most."""
        self.spent += 1
        hinted = [int(each) for each in re.findall(r"HINT (\d+)", prompt)]
        self._rng.shuffle(hinted)
        counts = Counter(each for each in hinted if each not in rules_in({"": text}))
        rules = (f"Mind topic {topic}.\n" for topic, _ in counts.most_common(2))
        return text.rstrip("\n") + "\n" + "".join(rules)

    def run(self, jobs):
        results = (self.roll_out(job.files, job.request.instance_id) for job in jobs)
        return [Outcome(score=score, feedback=feedback) for score, feedback in results]

    def _harm(self, rules: frozenset[int]) -> float:
        harmful = sum(each >= PITFALLS + HARMLESS for each in rules)
        return 0 if self._null else 0.01 * len(rules) + 0.3 * harmful

    def _truth(self, rules: frozenset[int]) -> float:
        missed = self._has & ~np.isin(self._pitfalls, [] if self._null else list(rules))
        logits = (self._ease - 3 * missed.sum(axis=1) - self._harm(rules))[-UNSEEN:]
        return float(np.mean(1 / (1 + np.exp(-logits)) if self._noisy else logits > 0))


def rules_in(files: Mapping[str, str]) -> frozenset[int]:
    return _rules("\n".join(files.values()))


@functools.lru_cache(maxsize=256)
def _rules(text: str) -> frozenset[int]:
    return frozenset(map(int, re.findall(r"Mind topic (\d+)", text)))


def ours(world: Hints, random_seed: int, budget: int, **settings):
    """A whole study, and its champion's files. The audit is paid from the budget."""
    config = StudyConfig(
        out=Path(),
        evaluator="world",
        agent="world",
        evolve_files=["**"],
        reflection_model="scripted",
        training_instances=world.training,
        holdout_instances=world.holdout,
        budget={"rollouts": budget},
        random_seed=random_seed,
        **settings,
    )
    turns = iter(range(budget))

    def ask(prompt: str) -> Reply:
        """One file after another, as gepa has it."""
        shown = re.findall(r'<agent-file path="(.*?)">\n(.*?)</agent-file>', prompt, re.S)
        path, text = shown[next(turns) % len(shown)]
        return Reply(f'<agent-file path="{path}">\n{world.reflect(prompt, text)}</agent-file>', 0)

    space = FileSpace(config.evolve_files, config.max_file_bytes, config.max_total_bytes)
    editor = ModelEditor(ask, Briefing(config, {}), None)
    state = StudyState(search=SearchState())
    arguments = config, solo(""), world.training, Constraints(), state.search
    search = Search(*arguments, files=SEED, evolves_workflow=False)
    proposer = FileProposer(space, editor, merges=config.merge)
    result = Study(config, state, search, world, None, file_proposer=proposer).complete()
    assert world.spent == result.rollouts_spent + result.proposals <= budget
    return result, search.champion.individual.files


class _Adapter:
    """Shows the world to gepa, which words its own requests for reflection."""

    propose_new_texts = None

    def __init__(self, world: Hints) -> None:
        self._world = world

    def evaluate(self, batch, candidate, capture_traces=False):
        scores, said = zip(*(self._world.roll_out(candidate, each) for each in batch), strict=True)
        return gepa.EvaluationBatch(list(said), list(scores), said if capture_traces else None)

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        records = [{"Feedback": each} for each in eval_batch.trajectories]
        return dict.fromkeys(components_to_update, records)

    def reflect(self, prompt: str) -> str:
        return f"```\n{self._world.reflect(prompt, prompt.split('```')[1].strip())}```"

    def log(self, message):
        """It is also gepa's logger, and says nothing."""


def with_gepa(world: Hints, random_seed: int, budgets: Sequence[int], **settings):
    """Its gain at each budget, and its merges. It pays for no audit, and may finish its last step.

    A third of the training tasks are for validation. Its cache is off, since with it gepa serves
    training results as validation.
    """
    adapter, gains = _Adapter(world), []

    def is_done(state) -> bool:
        while len(gains) < len(budgets) and world.spent >= budgets[len(gains)]:
            scores = state.program_full_scores_val_set
            gains.append(world.gain(state.program_candidates[scores.index(max(scores))]))
        return len(gains) == len(budgets)

    result = gepa.optimize(
        seed_candidate=dict(SEED),
        trainset=world.training[TRAINING // 3 :],
        valset=world.training[: TRAINING // 3],
        adapter=adapter,
        reflection_lm=adapter.reflect,
        use_merge=True,
        stop_callbacks=is_done,
        logger=adapter,
        cache_evaluation=False,
        track_best_outputs=False,
        seed=random_seed,
        **settings,
    )
    return gains, sum(len(parents) > 1 for parents in result.parents)


def compare(name: str, seeds: Sequence[int], full: int, ablations: bool) -> None:
    budgets, make = [full // 4, full // 2, full], functools.partial(Hints, **WORLDS[name])
    print(f"\n{name}: true gain in points, by rollouts")

    def row(title: str, columns, remark: str = "") -> None:
        print(f"{title:34}", *(f"{spread(each):>12}" for each in columns), remark, flush=True)

    print(f"{'':34}", *(f"{budget:>12,}" for budget in budgets))
    variants = {"evoshard": {}}
    if ablations:
        variants |= {f"evoshard, no {key}": {key: False} for key in ("prune", "merge")}
    own = {}
    for title, settings in variants.items():
        runs = [[ours(make(seed), seed, b, **settings) for seed in seeds] for b in budgets]
        own[title] = [
            [make(seed).gain(files) for seed, (_, files) in zip(seeds, each, strict=True)]
            for each in runs
        ]
        idle = [sum(t >= PITFALLS for t in rules_in(files)) for _, files in runs[-1]]
        row(title, own[title], f"useless rules in the last: {spread(idle)}")
    for title, settings in GEPAS.items():
        results = [with_gepa(make(seed), seed, budgets, **settings) for seed in seeds]
        theirs = list(zip(*(gains for gains, _ in results), strict=True))
        row(title, theirs, f"merges: {spread([merges for _, merges in results])}")
        leads = ([a - b for a, b in zip(e, theirs[-1], strict=True)] for e in own["evoshard"])
        row(f"  evoshard minus this at {full:,}", leads)


def null(studies: int, budget: int) -> None:
    results = [ours(Hints(seed, null=True), seed, budget)[0] for seed in range(studies)]
    improved = sum(each.verdict == "improved" for each in results)
    changed = sum(each.champion != each.seed for each in results)
    print(
        f"\nnull: no rule has any effect. Of {studies} studies of {budget} rollouts, {changed} "
        f"audited a changed champion, and {improved} ({improved / studies:.1%}) said improved."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--rollouts", type=int, default=2000, help="gepa's")
    parser.add_argument("--worlds", nargs="+", choices=[*WORLDS, "null"], default=[*WORLDS, "null"])
    parser.add_argument("--ablations", action="store_true", help="also without pruning, or merges")
    given = parser.parse_args()
    logging.getLogger("evoshard").setLevel(logging.ERROR)
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    print(f"gepa {importlib.metadata.version('gepa')}. A proposal counts as one rollout for both.")
    print(f"Means ± standard errors over {given.seeds} seeds. Differences are paired by seed.")
    for world in given.worlds:
        if world == "null":
            null(10 * given.seeds, given.rollouts // 4)
        else:
            compare(world, seeds, given.rollouts, given.ablations)
    print(f"\n{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
