"""What turns requests for trials into results, and the evaluator that is a user's function."""

import contextlib
import inspect
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from pydantic import ConfigDict

from evoshard.errors import Fault, Refused, TransientFault
from evoshard.faults import RetryPolicy
from evoshard.files.settings import validated
from evoshard.files.stored import Stored
from evoshard.redaction import Secrets, raised
from evoshard.search.files import Files
from evoshard.search.models import Evaluation, Outcome, Request
from evoshard.search.proposal import Failure
from evoshard.studies.config import StudyConfig
from evoshard.studies.folder import StudyFolder
from evoshard.trial.runtime import Pool
from evoshard.workflows.workflow import Workflow


class CandidateRequest(NamedTuple):
    """A request for a trial, with the candidate that it names."""

    workflow: Workflow
    request: Request
    files: Files = MappingProxyType({})
    """The candidate's evolvable files."""


class Evaluator(ABC):
    @abstractmethod
    def run(self, jobs: Sequence[CandidateRequest]) -> list[Outcome]:
        """The outcome of each job. One that was finished before, even by a killed process, is free.

        A fault is raised and never scored. What was finished by then is kept.
        """

    def failure(self, evaluation: Evaluation) -> Failure:
        """A trial that it ran, for reflection to read."""
        outcome = f"It scored {evaluation.score:.3g} of 1. {evaluation.feedback}"
        return Failure(evaluation.instance_id, outcome.strip())


class _StoredOutcome(Stored):
    model_config = ConfigDict(strict=True, extra="forbid")

    outcome: Outcome


class FunctionEvaluator(Evaluator):
    """Calls `function(workflow, instance_id, repeat)` from the study's workers.

    Where only files evolve, they take the workflow's place. Where both do, they come as `files`.
    Each call has the study's retries to itself, as each trial of the benchmark has.
    """

    def __init__(
        self,
        config: StudyConfig,
        function: Callable[..., Any],
        folder: StudyFolder,
        statements: Mapping[str, str],
    ) -> None:
        name = config.evaluator
        self._name, self._function, self._folder = name, function, folder
        self._statements = statements
        self._policy = RetryPolicy(config.retries, config.retry_delay)
        self.stop = self._policy.stop
        self._pool = Pool(config.workers, self.stop)
        self._secrets = Secrets()
        self._takes_workflow = config.evolves_workflow
        self._takes_both = config.evolves_workflow and bool(config.agent)
        both: dict[str, Files] = {"files": {}} if self._takes_both else {}
        try:
            inspect.signature(function).bind("workflow", "instance_id", "repeat", **both)
        except (TypeError, ValueError):
            first = "workflow" if self._takes_workflow else "files"
            parameters = ", ".join([first, "instance_id", "repeat", *both])
            raise Refused(
                f"The evaluator {name} cannot take ({parameters}). Give it these parameters."
            ) from None

    def run(self, jobs: Sequence[CandidateRequest]) -> list[Outcome]:
        outcomes: dict[Request, Outcome] = {}

        def attempt(job: CandidateRequest) -> None:
            file = self._folder.files_of(job.request).outcome
            if not (kept := file.find(_StoredOutcome)):
                try:
                    kept = _StoredOutcome(
                        outcome=self._policy.with_backoff(lambda: self._call(job))
                    )
                except TransientFault as fault:  # Its retries are spent, so the stage gets none.
                    raise Fault(*fault.args) from fault.__cause__
                file.save(kept)
            outcomes[job.request] = kept.outcome

        self._pool.each(attempt, jobs)
        return [outcomes[job.request] for job in jobs]

    def failure(self, evaluation: Evaluation) -> Failure:
        statement = self._statements.get(evaluation.instance_id, evaluation.instance_id)
        return Failure(statement, super().failure(evaluation).outcome)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """On the way out, stop whatever is still going."""
        try:
            yield
        finally:
            self.stop.set()

    def _call(self, job: CandidateRequest) -> Outcome:
        if self.stop.reason:
            raise self.stop.reason
        _, instance_id, repeat = job.request
        place = f"The evaluator {self._name}, on {instance_id}"
        # Copies, since the function could change them.
        first = job.workflow.model_copy(deep=True) if self._takes_workflow else dict(job.files)
        both = {"files": dict(job.files)} if self._takes_both else {}
        try:
            given = self._function(first, instance_id, repeat, **both)
        except Refused:
            raise
        except (Exception, SystemExit) as error:  # The user's function can raise anything.
            raise TransientFault(
                f"{place}, raised {raised(error)}. An error is never a score: have it return 0 "
                "where the candidate is at fault."
            ) from error
        return self._without_secrets(_outcome(given, place))

    def _without_secrets(self, outcome: Outcome) -> Outcome:
        hidden = self._secrets.hidden
        nodes = (
            run.model_copy(update={"detail": run.detail and hidden(run.detail)})
            for run in outcome.nodes
        )
        texts = {"feedback": hidden(outcome.feedback), "flags": tuple(map(hidden, outcome.flags))}
        return outcome.model_copy(
            update={**texts, "cause": hidden(outcome.cause), "nodes": tuple(nodes)}
        )


def _outcome(given: object, place: str) -> Outcome:
    if isinstance(given, Outcome):
        return given
    if isinstance(given, Mapping):
        return validated(Outcome, given, f"{place}, returned a bad result", strict=False)
    if hasattr(given, "score"):
        names = (name for name in Outcome.model_fields if hasattr(given, name))
        return _outcome({name: getattr(given, name) for name in names}, place)
    # NumPy's truth values are no kind of number, but have a dtype.
    if isinstance(given, numbers.Real) or getattr(given, "dtype", None) == "bool":
        return _outcome({"score": float(given)}, place)  # type: ignore[arg-type]
    raise Refused(
        f"{place}, returned {given!r:.80}. Have it return a score from 0 to 1, or a mapping "
        "with score and any of hygiene, cost_usd, flags, feedback, cause and nodes."
    )
