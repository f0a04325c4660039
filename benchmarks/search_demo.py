"""The demo study by real runs under several random seeds, since one of them could be lucky.

python benchmarks/search_demo.py 0 1 2 3
"""

import argparse
import logging
import os
import tempfile
from pathlib import Path

import evoshard


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("random_seeds", type=int, nargs="+")
    logging.getLogger("evoshard").setLevel(logging.ERROR)
    print("random seed  verdict       seed  champion  gained  lost  seconds  of CPU")
    for seed in parser.parse_args().random_seeds:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["EVOSHARD_HOME"] = str(Path(folder, "cache"))
            before = os.times()
            result = evoshard.evolve(out=Path(folder, "study"), random_seed=seed)
            after = os.times()
        print(
            f"{seed:11}  {result.verdict:12}  {result.seed_holdout_score:4.0%}  "
            f"{result.holdout_score:8.0%}  {result.gained:6}  {result.lost:4}  "
            f"{after.elapsed - before.elapsed:7.0f}  {sum(after[:4]) - sum(before[:4]):6.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
