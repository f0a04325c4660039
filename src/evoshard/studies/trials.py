"""The evaluator that is the benchmark's own run and score."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from evoshard.agents.base import Agent
from evoshard.agents.baselines import NoOp
from evoshard.agents.workflow import workflow_agent
from evoshard.errors import WorkRemains, counted, listing
from evoshard.files.settings import yaml_bytes
from evoshard.runs.causes import CAUSES, Signs
from evoshard.search.files import Files, diff
from evoshard.search.models import Evaluation, Outcome, Request
from evoshard.search.proposal import Failure
from evoshard.store.layout import Store
from evoshard.studies.evaluator import CandidateRequest, Evaluator
from evoshard.studies.folder import StudyFolder
from evoshard.studies.seed_files import SeedFiles
from evoshard.studies.streaks import StudyStreaks
from evoshard.trial.batch import run_trials
from evoshard.trial.config import TrialConfig, TrialResult
from evoshard.trial.lifecycle import Execute, run_trial
from evoshard.trial.records import Record, Trial, credit
from evoshard.trial.runtime import Runtime
from evoshard.workflows.trace import Trajectory
from evoshard.workflows.workflow import DEFAULT_MODEL, Workflow

_UNTOUCHED = "untouched"


class TrialEvaluator(Evaluator):
    def __init__(
        self,
        runtime: Runtime,
        folder: StudyFolder,
        model: str | None,
        source: Path | None,
        seed_files: SeedFiles | None = None,
    ) -> None:
        """`source` is where the paths in the seed workflow start. None if there is no workflow."""
        self._seed_files = seed_files
        self.stop = runtime.stop
        self.execute: Execute = run_trial
        self.streaks: StudyStreaks | None = None
        self._runtime, self._folder, self._model, self._source = runtime, folder, model, source
        self._loaded: dict[str, Agent] = {}
        self._agents: dict[str, Agent] = {_UNTOUCHED: NoOp()}

    def agent(self, workflow: Workflow, place: str = "") -> Agent:
        """With the seed's files."""
        if self._seed_files and not self._source:
            return self._seed_files.agent
        if self._seed_files:
            own = {DEFAULT_MODEL: self._seed_files.agent.settings()}
            workflow = workflow.changed(models=workflow.models | own)
        return workflow_agent(workflow, self._model, self._source or Path(), place, self._loaded)

    def use_agents_of_format_1(self) -> None:
        self._loaded = {key: agent.as_in_format_1() for key, agent in self._loaded.items()}

    def standalone(self, workflow: Workflow) -> Workflow:
        """The workflow with all that it needs to run outside the study."""
        return workflow.changed(models=(self.agent(workflow).frozen(None) or {})["models"])

    def with_files(self, workflow: Workflow, files: Files) -> Agent:
        agent, seed = self.agent(workflow), self._seed_files
        is_unused = self._source and DEFAULT_MODEL not in getattr(agent, "models", ())
        return seed.agent_with(files, agent) if seed and not is_unused else agent

    def run(self, jobs: Sequence[CandidateRequest]) -> list[Outcome]:
        for job in jobs:
            if job.request.behaviour not in self._agents:
                self._agents[job.request.behaviour] = self._prepared(job)
        records = self._tested_records([job.request for job in jobs])
        # Where a task does not list the tests that passed before, the untouched code tells them.
        unsure = [r.instance_id for r in records if r.broken_tests is None and r.failed_tests]
        requests = [Request(_UNTOUCHED, each, 0) for each in dict.fromkeys(unsure)]
        untouched = {each.instance_id: each for each in self._records(requests)}
        return [outcome_of(each, untouched.get(each.instance_id)) for each in records]

    def failure(self, evaluation: Evaluation) -> Failure:
        record, files = self._stored(evaluation.request), self._folder.files_of(evaluation.request)
        return Failure(
            statement=self._runtime.suite.instances[evaluation.instance_id].statement,
            outcome=evaluation.feedback,
            patch=((record and record.patch) or b"").decode(errors="replace"),
            trajectory=files.trajectory.find(Trajectory),
            log=files.log.read().decode(errors="replace") if files.log.exists() else "",
        )

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        with self._runtime.working([self._runtime.owner(None)]):
            yield

    def _prepared(self, job: CandidateRequest) -> Agent:
        """The candidate's agent. Its folder gets a note of what it is."""
        folder, key = self._folder, job.request.behaviour
        if self._source:
            folder.workflow_file(key).write(yaml_bytes(self.standalone(job.workflow).to_dict()))
        if self._seed_files:
            folder.diff_file(key).write(diff(self._seed_files.files, job.files).encode())
        return self.with_files(job.workflow, job.files)

    def _tested_records(self, requests: Sequence[Request]) -> list[Record]:
        """A verdict whose tests did not run is never reused: its rollout is scored again.

        If they still do not run, it stands. Else a candidate could gain by breaking them.
        """
        records = dict(zip(requests, self._records(requests), strict=True))
        instances = self._runtime.suite.instances
        doubtful = [
            request
            for request, record in records.items()
            if record.tests_ran is False and not instances[record.instance_id].in_place
        ]
        self._run(doubtful)
        records |= zip(doubtful, self._records(doubtful), strict=True)
        if any(each.tests_ran is False for each in records.values()):
            self._runtime.notice(
                "In some trials the tests did not run to their end, which counts against the "
                "candidate. See `feedback` in trials.parquet for whether it was at fault."
            )
        return [records[each] for each in requests]

    def _records(self, requests: Sequence[Request]) -> list[Record]:
        self._run([each for each in dict.fromkeys(requests) if not _is_final(self._stored(each))])
        return [self._folder.files_of(each).record.load(Record) for each in requests]

    def _run(self, requests: Sequence[Request]) -> None:
        if not requests:
            return
        configs = [
            config
            for key, instance_id, repeat in requests
            for config in self._runtime.trial_configs(
                self._agents[key], self._folder.candidate(key).path, [Trial(instance_id, repeat)]
            )
        ]
        errors = run_trials(self._runtime, configs, self._take)
        if reason := self.stop.reason:  # The trials that stopped the study are no fitness.
            raise reason
        if errors:
            names = listing(sorted(each.instance_id for each in errors), 3)
            raise WorkRemains(
                f"A fault of ours is never a score, so the study stops with "
                f"{counted(len(errors), 'trial')} unfinished ({names}): {errors[0].detail}"
            )

    def _take(self, config: TrialConfig) -> TrialResult:
        result, candidate = self.execute(config), config.folder.name
        if self.streaks and result.record and candidate != _UNTOUCHED:
            self.streaks.note(candidate, result.record, Store(config.folder).trial(*config.trial))
        return result

    def _stored(self, request: Request) -> Record | None:
        return self._folder.files_of(request).record.find(Record)


def outcome_of(record: Record, untouched: Record | None = None) -> Outcome:
    """Hygiene is 1 if the patch applies and breaks no passing test; None if that is not known."""
    broken = record.broken_tests
    if untouched and (untouched.status == "timeout" or untouched.tests_ran is False):
        untouched = None
    if broken is None and record.failed_tests and untouched:
        broken = len(set(record.failed_tests) - set(untouched.failed_tests or ()))
    hygiene: float | None = float(record.resolved)
    if record.status == "unresolved":
        hygiene = None if broken is None else float(not broken)
    told = [
        record.status,
        record.agent_exit not in (None, "finished") and f"agent: {record.agent_exit}",
        record.tests_ran is False and "the tests did not run to their end",
        record.failed_tests and f"failed tests: {listing(record.failed_tests, 5)}",
        broken and f"it broke {counted(broken, 'passing test')}",
        record.flags and f"flags: {listing(record.flags)}",
        record.detail,
    ]
    return Outcome(
        score=credit(record.status, record.reward),
        hygiene=hygiene,
        cost_usd=record.cost_usd,
        lost_cost_usd=max(record.lost_cost_usd or 0, 0),
        flags=record.flags or (),
        feedback="; ".join(each for each in told if isinstance(each, str) and each)[:1000],
        cause="were flagged" if record.flags else CAUSES.get(Signs.of(record).cause or "", ""),
        nodes=tuple(run.model_copy(update={"detail": None}) for run in record.nodes or ()),
    )


def _is_final(record: Record | None) -> bool:
    return record is not None and record.status != "error"
