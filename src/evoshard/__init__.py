"""Benchmark scores for coding agents that you can trust, fast."""

from evoshard.api import import_results, merge, retry, run, shard, status
from evoshard.errors import EvoshardError, Refused, WorkRemains
from evoshard.runs.config import RunConfig
from evoshard.runs.plan import Plan
from evoshard.runs.status import RunStatus
from evoshard.runs.summary import Summary

__all__ = [
    "EvoshardError",
    "Plan",
    "Refused",
    "RunConfig",
    "RunStatus",
    "Summary",
    "WorkRemains",
    "import_results",
    "merge",
    "retry",
    "run",
    "shard",
    "status",
]
