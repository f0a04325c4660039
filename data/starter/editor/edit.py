"""A script in the place of a model. It adds a swap for each operator that the failures name."""

import os
import re
from pathlib import Path

FAMILIES = ["+ -", "* // %", "< <=", "> >=", "== !=", "and or", "min max", "any all"]

evidence = Path(os.environ["EVOSHARD_STATEMENT"]).read_text()
missed = set(" ".join(re.findall(r"I have no swap for: (.*)", evidence)).split())
swaps = Path("swaps.txt")
known = swaps.read_text().splitlines()
if wanted := [each for each in FAMILIES if missed & set(each.split()) and each not in known]:
    swaps.write_text("\n".join([*known, *wanted, ""]))
    print(f"Added the swaps that the failures asked for: {', '.join(wanted)}.")
