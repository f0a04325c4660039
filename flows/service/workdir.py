"""Where deployed runs look for relative paths, and keep their folders."""

import os
from pathlib import Path

WORKDIR = "EVOSHARD_WORKDIR"
RUNS = Path("runs")


def workdir(default: Path) -> Path:
    return Path(os.environ.get(WORKDIR) or default).expanduser().absolute()
