"""How even the shards of Verified are, by count and by measured time.

python benchmarks/sharding.py ../shared/swebench
"""

import argparse
import random
from pathlib import Path

from evoshard.runs.history import read_history
from evoshard.runs.plan import Plan, make_plan
from evoshard.suites.load import load_suite


def slowest_over_mean(plan: Plan, seconds: dict[str, float]) -> float:
    loads = [sum(seconds.get(each, 0) for each in shard.ids) for shard in plan.shards]
    return max(loads) * len(loads) / sum(loads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    instances = load_suite(str(data / "verified.parquet")).select(None)
    seconds = read_history(data / "sizes.parquet")

    print("The slowest shard over the mean\nshards  by count  by history  least possible")
    for count in range(2, 9):
        plans = (make_plan(instances, count), make_plan(instances, count, seconds))
        by_count, by_time = (slowest_over_mean(plan, seconds) for plan in plans)
        bound = max(1, max(seconds.values()) * count / sum(seconds.values()))
        print(f"{count:6}  {by_count:8.3f}  {by_time:10.3f}  {bound:14.3f}")

    generator = random.Random(0)
    widest = 0
    for _ in range(1000):
        subset = generator.sample(instances, 360)
        for count in range(2, 6):
            sizes = [len(shard.ids) for shard in make_plan(subset, count).shards]
            widest = max(widest, max(sizes) - min(sizes))
    print(f"1,000 random sets of 360 in 2 to 5 shards: counts differ by at most {widest}")


if __name__ == "__main__":
    main()
