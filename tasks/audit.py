"""The audit stage."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from evoshard.studies.models import StudyResult
from evoshard.studies.opening import Setup
from evoshard.studies.study import Study


@task(task_run_name="audit", cache_policy=NO_CACHE, persist_result=False)
def audit(study: Study, setup: Setup) -> StudyResult:
    """Set the champion against the seed on the holdout, and write the study's files."""
    return setup.finish(study, study.audit())
