"""seed -> evaluate -> select -> mutate -> audit"""

from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger

from evoshard.errors import Fault, WorkRemains
from evoshard.faults import RetryPolicy
from evoshard.flows.cluster import dispatching
from evoshard.studies.config import load_study
from evoshard.studies.models import StudyResult
from evoshard.studies.opening import StudySetup
from evoshard.tasks.evolve import audit, evaluate, mutate, seed, select
from evoshard.tasks.trial import retrying


@flow(name="evolve", persist_result=False)
def evolve(study: Path | None = None, settings: dict[str, Any] | None = None) -> StudyResult:
    """Improve an agent, and audit the result. A folder that holds this study is resumed.

    `settings` has the keys of a study's file, and wins over the file.
    """
    setup = StudySetup(load_study(study, settings or {}))
    for notice in setup.notices:
        get_run_logger().warning(notice)
    delays = RetryPolicy(setup.config.retries, setup.config.retry_delay).delays
    seeding, evaluating, selecting, mutating, auditing = (
        retrying(stage, delays) for stage in (seed, evaluate, select, mutate, audit)
    )
    try:
        with dispatching(setup.runtime) as execute, setup.working(execute) as opened:
            seeding(opened)
            while opened.is_searching:
                selecting(opened, evaluating(opened))
                if opened.state.search.parents:
                    mutating(opened)
            result: StudyResult = auditing(opened, setup)
            return result
    except Fault as fault:
        raise WorkRemains(str(fault)) from fault
