"""The stages of a study."""

from prefect import task

from evoshard.studies.models import StudyResult
from evoshard.studies.opening import StudySetup
from evoshard.studies.scheduler import EvaluationBatch
from evoshard.studies.study import Study


@task(task_run_name="seed", persist_result=False)
def seed(study: Study) -> None:
    """Make the first population: the seed, and for a workflow designs and mutants too."""
    study.seed()


@task(task_run_name="evaluate", persist_result=False)
def evaluate(study: Study) -> EvaluationBatch:
    """Run and score the trials that the search asks for, as far as the budget goes."""
    return study.evaluate()


@task(task_run_name="select", persist_result=False)
def select(study: Study, results: EvaluationBatch) -> None:
    """Rank the candidates by their new results, and either stop or choose parents."""
    study.select(results)


@task(task_run_name="mutate", persist_result=False)
def mutate(study: Study) -> None:
    """Give each chosen parent a child that is valid, allowed and new."""
    study.mutate()


@task(task_run_name="audit", persist_result=False)
def audit(study: Study, setup: StudySetup) -> StudyResult:
    """Drop the champion's idle edits, set it against the seed on the holdout, and write it out."""
    return setup.finish(study, study.audit())
