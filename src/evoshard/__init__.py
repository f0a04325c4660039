"""Benchmark scores for coding agents that you can trust, fast."""

from evoshard.agents.job import Job
from evoshard.api.exchange import import_results, merge
from evoshard.api.running import check, retry, run, shard, status
from evoshard.errors import EvoshardError, Refused, TransientFault, WorkRemains
from evoshard.flows.evolving import evolve
from evoshard.flows.serving import Service, serve
from evoshard.runs.checking import CheckResult
from evoshard.runs.config import RunConfig
from evoshard.runs.plan import Plan
from evoshard.runs.status import RunStatus
from evoshard.runs.summary import Summary
from evoshard.search.models import Outcome
from evoshard.studies.config import StudyConfig
from evoshard.studies.models import StudyResult
from evoshard.workflows.workflow import Workflow

__all__ = [
    "CheckResult",
    "EvoshardError",
    "Job",
    "Outcome",
    "Plan",
    "Refused",
    "RunConfig",
    "RunStatus",
    "Service",
    "StudyConfig",
    "StudyResult",
    "Summary",
    "TransientFault",
    "WorkRemains",
    "Workflow",
    "check",
    "evolve",
    "import_results",
    "merge",
    "retry",
    "run",
    "serve",
    "shard",
    "status",
]
