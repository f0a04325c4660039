"""False alarms, coverage and the advice of `compare`, by simulation from real submissions.

    python benchmarks/comparing.py ../shared/swebench

A simulated agent has a chance at each task of Verified: a blend of one real submission's outcome
and those of the submissions nearest to it in score. The blend is set so that two runs of an agent
differ on as many tasks as the real repeated runs do. Tasks are drawn with replacement.
"""

import argparse
import itertools
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from evoshard.stats.paired import FEWEST_TASKS, Pair, judge, judge_differences
from evoshard.stats.power import MOST_REPEATS, needed
from evoshard.stats.rates import Score, interval
from evoshard.stats.selection import Task, chosen_by_outcome

# Tasks, and the repeats of the base and of the new run.
DESIGNS = [(10, 1, 1), (30, 1, 1), (100, 1, 1), (500, 1, 1), (30, 5, 5), (100, 3, 3), (30, 10, 1)]
NEIGHBOURS = 20
MOST_TASKS = 5000


class World:
    def __init__(self, data: Path, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        table = pd.read_parquet(data / "outcomes.parquet")
        real = table.pivot(index="submission", columns="instance_id", values="resolved").to_numpy()
        self.real = real[np.argsort(real.sum(axis=1), kind="stable")].astype(float)
        runs = pd.read_parquet(data / "repeats.parquet")
        runs = runs.pivot(index="run", columns="instance_id", values="resolved").to_numpy()
        self.flips = np.mean([a != b for a, b in itertools.combinations(runs, 2)])

        scores = self.real.mean(axis=1)
        nearest = np.argsort(abs(scores[:, None] - scores), axis=1, kind="stable")[:, :NEIGHBOURS]
        around = self.real[nearest].mean(axis=1)
        blends = (own * self.real + (1 - own) * around for own in np.linspace(0, 1, 101))
        self.agents = min(blends, key=lambda each: abs(flips(each) - self.flips))

    def agent(self) -> np.ndarray:
        return self.agents[self.random.integers(len(self.agents))]

    def rivals(self, least: float = 0) -> np.ndarray:
        """Two agents that are at most 10 points apart."""
        while True:
            base, new = self.agent(), self.agent()
            if least < abs(new.mean() - base.mean()) <= 0.1:
                return np.array([base, new])

    def tasks(self, agents: np.ndarray, count: int) -> np.ndarray:
        return agents[:, self.random.integers(agents.shape[1], size=count)]

    def run(self, chances: np.ndarray, base: int, new: int) -> Counter[Pair]:
        passes = self.random.binomial([[base], [new]], chances).tolist()
        alike = Counter(zip(*passes, strict=True))
        return Counter({Pair(Score(a, base), Score(b, new)): n for (a, b), n in alike.items()})


def flips(chances: np.ndarray) -> float:
    return float(np.mean(2 * chances * (1 - chances)))


def gap(chances: np.ndarray) -> float:
    return float(chances[1].mean() - chances[0].mean())


def covers(ends: tuple[float, float], truth: float) -> bool:
    return ends[0] <= truth <= ends[1]


def calibration(world: World, rounds: int) -> None:
    print("tasks  repeats  false alarms  difference covered  rate covered")
    for tasks, base, new in DESIGNS:
        alarms = differences = rates = 0
        for _ in range(rounds):
            twins = np.array([world.agent()] * 2)
            pairs = world.run(world.tasks(twins, tasks), base, new)
            alarms += judge(pairs).verdict != "inconclusive"
            rates += covers(interval([pair.base for pair in pairs.elements()]), twins.mean())
            rivals = world.rivals()
            pairs = world.run(world.tasks(rivals, tasks), base, new)
            differences += covers(judge(pairs).interval, gap(rivals))
        print(
            f"{tasks:5}  {base:2}, {new:<3}  {alarms / rounds:12.1%}  "
            f"{differences / rounds:18.1%}  {rates / rounds:12.1%}"
        )


def advice(world: World, rounds: int) -> None:
    """Follow the advice after an inconclusive comparison on 100 tasks."""
    settled = defaultdict(list)

    def follow(way: str, pairs: Counter[Pair], seen: float, truth: float) -> None:
        right = judge(pairs).verdict == ("improved" if truth > 0 else "worse")
        settled[way, "all"].append(right)
        if abs(seen / truth - 1) < 0.2:
            settled[way, "near"].append(right)

    for repeats in (1, 3):
        for _ in range(rounds):
            rivals = world.rivals(least=0.02)
            own = world.tasks(rivals, 100)
            pairs = world.run(own, repeats, repeats)
            first, more = judge(pairs), needed(pairs)
            if first.verdict != "inconclusive" or not more or more.tasks > MOST_TASKS:
                continue
            added = world.run(world.tasks(rivals, more.tasks - 100), repeats, repeats)
            follow(f"more tasks, from {repeats}", pairs + added, first.difference, gap(rivals))
            said = "about" if more.noise_measured else "at least"
            way = f"{said if more.repeats else 'not even'} so many repeats, from {repeats}"
            times = more.repeats or MOST_REPEATS
            follow(way, world.run(own, times, times), first.difference, gap(own))
    print(f"\n{'advice':36}{'settled, if seen within 20% of truth':38}settled, of all")
    for way in sorted({way for way, _ in settled}):
        shares = (settled[way, kind] for kind in ("near", "all"))
        near, every = (f"{sum(each) / max(1, len(each)):.0%} of {len(each)}" for each in shares)
        print(f"{way:36}{near:38}{every}")

    alarms = 0
    for _ in range(rounds):
        twins = np.array([world.agent()] * 2)
        pairs = world.run(world.tasks(twins, 100), 1, 1)
        more = needed(pairs) if judge(pairs).verdict == "inconclusive" else None
        if more and more.tasks <= MOST_TASKS:
            pairs += world.run(world.tasks(twins, more.tasks - 100), 1, 1)
        alarms += judge(pairs).verdict != "inconclusive"
    print(f"False alarms over both looks, if an agent meets itself: {alarms / rounds:.1%}")


def selection(data: Path, random: np.random.Generator) -> None:
    """How often `compare` gives no verdict, on honest subsets and on those chosen by outcome."""
    about = pd.read_parquet(data / "verified.parquet").set_index("instance_id").sort_index()
    table = pd.read_parquet(data / "outcomes.parquet")
    real = table.pivot(index="submission", columns="instance_id", values="resolved")
    repos, everything = about.repo.tolist(), np.arange(len(about))

    def is_held(passed: np.ndarray, subset: np.ndarray) -> bool:
        inside = np.isin(everything, subset).tolist()
        return bool(chosen_by_outcome(list(map(Task, passed.tolist(), repos, inside))))

    def groups(labels: pd.Series) -> list[np.ndarray]:
        found = (np.flatnonzero(labels == each) for each in labels.unique())
        return [each for each in found if len(each) >= FEWEST_TASKS]

    def mixed(passed: np.ndarray, failures: int, passes: int) -> np.ndarray:
        sides = ((~passed, failures), (passed, passes))
        return np.concatenate([random.permutation(everything[own])[:n] for own, n in sides])

    honest = {
        "random samples of 20 to 300": lambda: [
            random.permutation(everything)[:size] for size in (20, 50, 100, 300) * 5
        ],
        "one repository": lambda: groups(about.repo),
        "the first 50, 100 or 250 ids": lambda: [everything[:size] for size in (50, 100, 250)],
        "one year": lambda: groups(about.created_at.astype(str).str[:4]),
        "one difficulty label": lambda: groups(about.difficulty),
    }
    rows = real[about.index].to_numpy(bool)
    print(f"\n{'paired tasks':36}no verdict")
    for name, subsets in honest.items():
        held = [is_held(passed, subset) for passed in rows for subset in subsets()]
        print(f"{name:36}{np.mean(held):.2%} of {len(held)}")
    for failures, passes in ((500, 0), (0, 500), (20, 0), (90, 10), (40, 10)):
        held = [is_held(passed, mixed(passed, failures, passes)) for passed in rows]
        name = f"up to {failures} failures and {passes} passes"
        print(f"{name:36}{np.mean(held):.2%} of {len(held)}")

    runs = pd.read_parquet(data / "repeats.parquet")
    runs = runs.pivot(index="run", columns="instance_id", values="resolved")[about.index]
    print("\nOne real agent against itself: false verdicts unguarded and guarded")
    for failures, passes in ((344, 0), (100, 0), (90, 10), (80, 20), (50, 50), (0, 100)):
        wrong = []
        for first, second in list(itertools.permutations(runs.to_numpy(bool), 2)) * 50:
            subset = mixed(first, failures, passes)
            verdict = judge_differences((second[subset] * 1.0 - first[subset]).tolist()).verdict
            wrong.append([false := verdict != "inconclusive", false and not is_held(first, subset)])
        before, after = np.mean(wrong, axis=0)
        print(f"{failures:4} failures, {passes:3} passes {before:7.1%} {after:7.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rounds", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    world = World(options.data, options.seed)
    print(f"Two runs differ on {world.flips:.1%} of tasks; simulated, {flips(world.agents):.1%}\n")
    calibration(world, options.rounds)
    advice(world, options.rounds)
    selection(options.data, np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
