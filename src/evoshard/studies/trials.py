"""The evaluator that is the benchmark's own run and score."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from evoshard.agents.assembly import workflow_agent
from evoshard.agents.base import Agent
from evoshard.agents.baselines import NoOp
from evoshard.agents.live import LiveAgent
from evoshard.errors import Fault, WorkRemains, counted, listing
from evoshard.runs.bench import Bench
from evoshard.runs.records import Record, Trial
from evoshard.runs.spending import Spending
from evoshard.runs.stations import Attempt
from evoshard.runs.trials import Seat, Trials, owner_of
from evoshard.search.models import Evaluation, Outcome, Request
from evoshard.search.proposal import Failure
from evoshard.studies.evaluator import Evaluator, WorkflowRequest
from evoshard.studies.folder import StudyFolder
from evoshard.workflows.trace import Trajectory
from evoshard.workflows.workflow import Workflow

_UNTOUCHED = "untouched"


def attempt_once(trials: Trials, trial: Trial) -> Record:
    trials.roll_out(trial)
    return trials.score(trial)


class BenchEvaluator(Evaluator):
    def __init__(self, bench: Bench, folder: StudyFolder, model: str | None, source: Path) -> None:
        """`source` is where the paths in the seed workflow start."""
        self.attempt: Attempt = attempt_once
        self._bench, self._folder, self._model, self._source = bench, folder, model, source
        self._seat = Seat(owner_of(folder.path))
        self._trials: dict[str, Trials] = {}
        self._open(_UNTOUCHED, NoOp())

    def agent(self, workflow: Workflow, place: str = "") -> LiveAgent:
        return workflow_agent(workflow, self._model, self._source, place)

    def standalone(self, workflow: Workflow) -> Workflow:
        definition = self.agent(workflow).definition
        assert definition
        return workflow.changed(models=definition["models"])

    def run(self, jobs: Sequence[WorkflowRequest]) -> list[Outcome]:
        for workflow, (key, _, _) in jobs:
            if key not in self._trials:
                self._open(key, self.agent(workflow))
                self.standalone(workflow).save(self._folder.workflow_path(key))
        records = self._records([job.request for job in jobs])
        # Where a task does not list the tests that passed before, the untouched code tells them.
        unsure = [r.instance_id for r in records if r.broken_tests is None and r.failed_tests]
        requests = [Request(_UNTOUCHED, each, 0) for each in dict.fromkeys(unsure)]
        untouched = {each.instance_id: each for each in self._records(requests)}
        return [outcome_of(each, untouched.get(each.instance_id)) for each in records]

    def failure(self, evaluation: Evaluation) -> Failure:
        trial = Trial(evaluation.instance_id, evaluation.repeat)
        record = self._stored(evaluation.request)
        path = self._folder.candidate(evaluation.behaviour).trajectory_path(trial)
        return Failure(
            statement=self._bench.suite.instances[trial.instance_id].statement,
            outcome=evaluation.feedback,
            patch=((record and record.patch) or b"").decode(errors="replace"),
            trajectory=Trajectory.load_if_whole(path),
        )

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        with contextlib.suppress(Fault):  # If the engine is away, the trials will say so.
            self._bench.sandboxes.remove_leaked(self._seat.owner)
        try:
            yield
        finally:
            self._bench.stop()

    def _open(self, key: str, agent: Agent) -> None:
        folder = self._folder.candidate(key)
        self._trials[key] = Trials(self._bench, agent, folder, lambda _: self._seat, Spending())

    def _records(self, requests: Sequence[Request]) -> list[Record]:
        records = {each: self._stored(each) for each in requests}

        def attempt(request: Request) -> None:
            key, instance_id, repeat = request
            records[request] = self.attempt(self._trials[key], Trial(instance_id, repeat))

        def image_for(request: Request) -> str | None:
            key, instance_id, repeat = request
            return self._trials[key].image_for(Trial(instance_id, repeat))

        due = [each for each in requests if not _is_final(records[each])]
        self._bench.each(attempt, due, image_for)
        if self._bench.halted:
            raise self._bench.halted
        if faults := [each for each in records.values() if each and not _is_final(each)]:
            names = listing((each.instance_id for each in faults), 3)
            raise WorkRemains(
                f"A fault of ours is never a score, so the study stops with "
                f"{counted(len(faults), 'trial')} unfinished ({names}): {faults[0].detail}"
            )
        return [record for record in records.values() if record]

    def _stored(self, request: Request) -> Record | None:
        trial = Trial(request.instance_id, request.repeat)
        return Record.load_if_whole(self._folder.candidate(request.behaviour).record_path(trial))


def outcome_of(record: Record, untouched: Record | None = None) -> Outcome:
    """Hygiene is 1 if the patch applies and breaks no passing test; None if that is not known."""
    broken = record.broken_tests
    if broken is None and record.failed_tests and untouched and untouched.status != "timeout":
        broken = len(set(record.failed_tests) - set(untouched.failed_tests or ()))
    hygiene: float | None = float(record.resolved)
    if record.status == "unresolved":
        hygiene = None if broken is None else float(not broken)
    told = [
        record.status,
        record.agent_exit not in (None, "finished") and f"agent: {record.agent_exit}",
        record.failed_tests and f"failed tests: {listing(record.failed_tests, 5)}",
        broken and f"it broke {counted(broken, 'passing test')}",
        record.flags and f"flags: {listing(record.flags)}",
        record.detail,
    ]
    return Outcome(
        score=float(record.resolved) if record.reward is None else record.reward,
        hygiene=hygiene,
        cost_usd=record.cost_usd,
        lost_cost_usd=max(record.lost_cost_usd or 0, 0),
        flags=record.flags or (),
        feedback="; ".join(each for each in told if isinstance(each, str) and each)[:1000],
        nodes=tuple(run.model_copy(update={"detail": None}) for run in record.nodes or ()),
    )


def _is_final(record: Record | None) -> bool:
    return record is not None and record.status != "error"
