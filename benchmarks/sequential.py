"""The trials that the stopping rule saves, and its false verdicts, from real submissions.

    python benchmarks/sequential.py ../shared/swebench

Savings replay every ordered pair of the submissions since June 2025 in random orders. Error rates
need a known truth, so they use the simulated agents of comparing.py, which have a chance at each
task. Every figure comes from the product's `StoppingRule`.
"""

import argparse
import heapq
import itertools
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from comparing import World

from evoshard.stats.paired import judge_differences
from evoshard.stats.sequential import Decision, StoppingRule

MARGIN = 0.05
VERDICTS = ("improved", "worse", "no_better", "inconclusive")


def decide(base: np.ndarray, new: np.ndarray, known: bool = True, **settings: object) -> Decision:
    """Scores are in the order in which they are counted."""
    rule = StoppingRule(len(base), baseline=base.tolist() if known else None, **settings)
    return rule.decide(base.tolist(), new.tolist())


def finish_times(passed: np.ndarray, workers: int) -> tuple[np.ndarray, np.ndarray]:
    """When each trial starts and ends, if a failure takes 4 times as long as a pass."""
    free, starts = [0.0] * workers, []
    seconds = np.where(passed, 1.0, 4.0) * np.random.default_rng(0).lognormal(0, 0.3, len(passed))
    for each in seconds.tolist():
        starts.append(heapq.heapreplace(free, free[0] + each))
    return np.array(starts), starts + seconds


def savings(data: Path, orders: int, random: np.random.Generator) -> None:
    table = pd.read_parquet(data / "outcomes.parquet")
    real = table.pivot(index="submission", columns="instance_id", values="resolved")
    newer = real[[not (name[:6].isdigit() and name < "202506") for name in real.index]]
    rows = []
    for base, new in itertools.permutations(newer.to_numpy(float), 2):
        full = judge_differences((new - base).tolist())
        for number in range(orders):
            order = random.permutation(len(base))
            found = decide(base[order], new[order], margin=MARGIN)
            row = {"gap": 100 * full.difference, "full": full.verdict, **found._asdict()}
            if number == 0:
                starts, ends = finish_times(new[order] > 0, 32)
                row["past"] = (starts < ends[: found.tasks].max()).sum() - found.tasks
                row["no margin"] = decide(base[order], new[order]).tasks
                plain = decide(base[order], new[order], known=False, margin=MARGIN)
                row["no baseline"] = plain.tasks
            rows.append(row)
    runs = pd.DataFrame(rows)
    kept = (runs.verdict[runs.full == "improved"] == "improved").mean()
    print(f"{len(runs) // orders} ordered pairs of {len(newer)} submissions, {orders} orders each")
    print(f"Mean trials {runs.tasks.mean():.1f}; improved verdicts kept {kept:.1%}")
    print(runs[["no margin", "no baseline", "past"]].mean().round(1).to_string())
    wrong = {
        "improved": runs.gap <= 0,
        "worse": runs.gap >= 0,
        "no_better": runs.gap >= 100 * MARGIN,
    }
    contradicted = sum(((runs.verdict == name) & gaps).mean() for name, gaps in wrong.items())
    print(f"Verdicts that the difference on all tasks contradicts: {contradicted:.2%}")
    print("\ngap  runs  mean  median  no margin  bias  ", *VERDICTS)
    for gap in (-10, 0, 5, 10, 20):
        near = runs[abs(runs.gap - gap) <= 0.5]
        shares = (f"{(near.verdict == each).mean():8.0%}" for each in VERDICTS)
        print(
            f"{gap:3} {len(near):5} {near.tasks.mean():5.0f} {near.tasks.median():7.0f} "
            f"{near['no margin'].mean():10.0f} {(100 * near.difference - near.gap).mean():+5.1f}",
            *shares,
        )


class Trap(NamedTuple):
    """A way to draw two agents of equal mean, and the order that a careless run would count in."""

    agents: Callable[[], tuple[np.ndarray, np.ndarray]]
    shortcut: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    tasks: int = 500
    repeats: tuple[int, int] = (1, 1)
    known: bool = True


def traps(world: World) -> dict[str, Trap]:
    random, rates = world.random, world.agents.mean(axis=1)
    ease = world.real.mean(axis=0)

    def twins(low: float = 0, high: float = 1) -> tuple[np.ndarray, np.ndarray]:
        return (world.agents[random.choice(np.flatnonzero((low < rates) & (rates < high)))],) * 2

    def crashing() -> tuple[np.ndarray, np.ndarray]:
        """Abler, most of all on close calls, but it crashes on a tenth of the tasks."""
        base = twins(0.3, 0.7)[0]
        odds = np.exp(np.linspace(0, 6, 60))[:, None] * (base + 0.01) / (1.01 - base)
        abler = 0.9 * odds / (1 + odds)
        new = abler[np.argmax(abler.mean(axis=1) >= base.mean())]
        return base, new * base.mean() / new.mean()

    def shuffled() -> tuple[np.ndarray, np.ndarray]:
        return (base := twins()[0]), random.permutation(base)

    def reverse() -> tuple[np.ndarray, np.ndarray]:
        return (base := np.sort(twins()[0])), base[::-1]

    def as_finished(workers: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        return lambda tasks, new: np.argsort(finish_times(new > 0, workers)[1])

    return {
        "an agent against itself": Trap(twins),
        "abler, but crashes on 10%": Trap(crashing, lambda i, new: np.argsort(abs(ease[i] - 0.5))),
        "64 workers, slow failures": Trap(twins, as_finished(64)),
        "32 workers, slow failures": Trap(twins, as_finished(32)),
        "agents that score 10%": Trap(lambda: twins(0.04, 0.16)),
        "agents that score over 78%": Trap(lambda: twins(0.78)),
        "difficulty shuffled": Trap(shuffled),
        "difficulty reversed": Trap(reverse),
        "30 tasks": Trap(twins, tasks=30),
        "100 tasks": Trap(twins, tasks=100),
        "2,000 tasks": Trap(twins, tasks=2000),
        "3 repeats each": Trap(twins, repeats=(3, 3)),
        "10 repeats against 1": Trap(twins, repeats=(10, 1)),
        "the same, all tasks at 90%": Trap(lambda: (np.full(500, 0.9),) * 2, repeats=(10, 1)),
        "an audit of 100 tasks": Trap(twins, tasks=100, known=False),
    }


def errors(world: World, rounds: int) -> None:
    """For `no_better`, the new agent is given a true gain of exactly the margin."""
    print(f"\n{'equal agents':28} false  shortcut | at the margin: no_better  covered")
    for name, trap in traps(world).items():
        seen: Counter[str] = Counter()
        same = {"known": trap.known, "equal_repeats": len(set(trap.repeats)) == 1}
        for number in range(rounds):
            chances = np.array(trap.agents())
            room = 1 - chances[1]
            chances = np.vstack([chances, chances[1] + room * min(1, MARGIN / room.mean())])
            # Tasks are drawn afresh, as a verdict is about tasks like these. Their order is random.
            tasks = world.random.integers(chances.shape[1], size=trap.tasks)
            repeats = np.array([*trap.repeats, trap.repeats[1]])[:, None]
            base, new, better = world.random.binomial(repeats, chances[:, tasks]) / repeats
            found = {"plain": decide(base, new, **same)}
            # A shortcut fails so often that a tenth of the rounds will do.
            if trap.shortcut and number % 10 == 0:
                order = trap.shortcut(tasks, new)
                found["shortcut"] = decide(base[order], new[order], **same)
            seen.update(way for way, own in found.items() if own.verdict in VERDICTS[:2])
            gain = decide(base, better, margin=MARGIN, **same)
            seen["no_better"] += gain.verdict == "no_better"
            seen["covered"] += gain.interval[0] <= MARGIN <= gain.interval[1]
        seen["shortcut"] *= 10
        share = {way: f"{seen[way] / rounds:.1%}" for way in ("plain", "no_better", "covered")}
        if trap.shortcut:
            share["shortcut"] = f"{seen['shortcut'] / rounds:.0%}"
        print(
            f"{name:28}{share['plain']:>6}{share.get('shortcut', ''):>10} |"
            f"{share['no_better']:>25}{share['covered']:>9}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--orders", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for planned in (500, 50_000):
        start = time.perf_counter()
        looks = len(StoppingRule(planned).looks)
        print(f"{planned} tasks: {looks} looks, thresholds in {time.perf_counter() - start:.2f} s")
    savings(options.data, options.orders, np.random.default_rng(options.seed))
    errors(World(options.data, options.seed), options.rounds)


if __name__ == "__main__":
    main()
