"""Check all of a study's input, then make its folder or take up the one that is there."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from evoshard.agents.base import Agent
from evoshard.agents.load import refuse_typed_keys, refuse_unpriced
from evoshard.bugs import logging_bugs
from evoshard.data import SEED_WORKFLOW
from evoshard.errors import Refused, listing
from evoshard.files import atomic
from evoshard.plugins import import_function
from evoshard.redaction import Secrets
from evoshard.search.constraints import Constraints
from evoshard.search.engine import Search
from evoshard.search.file_proposer import FileProposer
from evoshard.search.files import Files
from evoshard.search.history import key_of
from evoshard.search.models import SearchState
from evoshard.search.proposal import Ask
from evoshard.studies.config import StudyConfig
from evoshard.studies.evaluator import FunctionEvaluator
from evoshard.studies.file_setup import FileSetup
from evoshard.studies.folder import StudyFolder
from evoshard.studies.leaks import Leaks
from evoshard.studies.manifest import FORMER_VALUES, check_resume, manifest_of
from evoshard.studies.models import StudyResult, StudyState
from evoshard.studies.outputs import write_best_files, write_best_workflow, write_tables
from evoshard.studies.proposers import reflection_model, workflow_proposer
from evoshard.studies.seed_files import SeedFiles
from evoshard.studies.splits import check_budget, order_warnings, power_statement, with_splits
from evoshard.studies.streaks import StudyStreaks
from evoshard.studies.study import Study
from evoshard.studies.trials import TrialEvaluator
from evoshard.studies.user_code import own_subset
from evoshard.suites.base import Suite
from evoshard.suites.load import load_suite
from evoshard.trial.lifecycle import Execute, run_trial
from evoshard.trial.runtime import Runtime
from evoshard.workflows import validation
from evoshard.workflows.canonical import behaviour
from evoshard.workflows.nodes import AgentNode
from evoshard.workflows.workflow import DEFAULT_MODEL, Workflow

_ONE_AGENT = Workflow(
    name="agent", start_node="agent", nodes={"agent": AgentNode(id="agent", role="builder")}
)
"""Stands for the agent where only its files evolve."""


class StudySetup:
    """A study that has passed every check, and has its folder."""

    def __init__(self, config: StudyConfig) -> None:
        """Raises Refused, with nothing spent or written, if the study cannot go ahead."""
        self.folder = StudyFolder(config.out)
        self.folder.root.check_writable()
        stored = self.folder.manifest() if self.folder.exists() else None
        begun = stored.source if stored else None
        former = {k: v for k, v in FORMER_VALUES.items() if stored and k not in stored.settings}
        config = config.model_copy(update=former)
        suite = load_suite(config.tasks, config.split, resuming=begun) if config.tasks else None
        self.config = config = with_splits(config, suite)
        check_budget(config)
        self.notices = [power_statement(config), *order_warnings(config, suite)]

        self._place = config.seed_workflow or SEED_WORKFLOW
        self._seed = Workflow.load(self._place) if config.evolves_workflow else _ONE_AGENT
        self._files = SeedFiles(config) if config.agent else None
        validation.check(self._seed, str(self._place))
        instances = suite.instances.values() if suite and not config.evaluator else ()
        self._constraints = Constraints(
            mandatory=config.mandatory,
            frozen=config.frozen,
            max_nodes=config.max_nodes,
            rival_forks=not any(each.collect != "patch" for each in instances),
        )
        self._constraints.check_seed(self._seed, str(self._place))
        if self._files and config.evolves_workflow:
            self._files.check_workflow(self._seed, str(self._place))
        self._inputs: dict[str, Any] = {"tasks": suite and suite.source.digest}
        """What the settings' paths and names stand for. A resume has to find the same."""
        self.runtime: Runtime | None = None
        """None if the user's evaluator takes its place."""
        self._trials = self._trial_evaluator(suite) if suite and not config.evaluator else None
        self._evaluator = self._trials or self._function_evaluator(suite)
        self._inputs["seed_workflow"] = behaviour(self._seed) if config.evolves_workflow else None
        self._subset = own_subset(config)
        ask = reflection_model(config)
        leaks = Leaks(suite, [*config.training, *config.holdout])
        self._proposer = workflow_proposer(config, self._seed, self._constraints, ask, leaks)
        self._file_proposer = (
            self._set_up_files(self._files, suite, ask, leaks) if self._files else None
        )

        self._manifest = manifest_of(config, self._inputs, suite.source if suite else None)
        for name in former:
            del self._manifest.settings[name]
        if written := Secrets().found_in(f"{self._manifest} {self._seed}"):
            raise Refused(
                f"The study's settings hold the value of {listing(written)}, and they are stored "
                "in its folder. Pass the variable by its name."
            )
        try:
            with self.folder.creating() as draft:
                draft.manifest_file.save(self._manifest, indent=2)
        except atomic.FolderTaken:
            check_resume(self.folder, self._manifest)

    @contextlib.contextmanager
    def working(self, execute: Execute = run_trial) -> Iterator[Study]:
        """Hold the folder, and yield the study as its checkpoint has it."""
        config, folder = self.config, self.folder
        if self._trials:
            self._trials.execute = execute
        busy = f"Another process is working on {folder.path}."
        held = folder.lock.lock(busy, on_lost=self._evaluator.stop.drain)
        with held, logging_bugs(folder.error_log, "in the search"), self._evaluator.working():
            folder.manifest_file.save(self._manifest, indent=2)
            at_once = math.ceil(config.workers / config.subset_size)
            state = folder.state() or StudyState(search=SearchState(at_once=at_once))
            if self._trials and config.max_streak:
                self._trials.streaks = self._streaks(state)
            search = Search(
                config,
                self._seed,
                config.training,
                self._constraints,
                state.search,
                self._subset,
                files=self._seed_files,
                evolves_workflow=config.evolves_workflow,
            )
            yield Study(
                config,
                state,
                search,
                self._evaluator,
                self._proposer,
                folder.checkpoint,
                self._file_proposer,
            )

    def finish(self, study: Study, result: StudyResult) -> StudyResult:
        """Write the champion and the tables, and last the result, which marks the study as done."""
        champion, trials = study.search.champion.individual, self._trials
        workflow, files = champion.workflow, champion.files
        if self._files:
            agent = trials.with_files(workflow, files) if trials else self._files.agent_with(files)
            write_best_files(self.folder, agent, self._files.files, files)
        else:
            write_best_workflow(self.folder, trials.standalone(workflow) if trials else workflow)
        write_tables(self.folder, study.state, study.search)
        self.folder.result_file.save(result, indent=2)
        return result

    @property
    def _seed_files(self) -> Files:
        return self._files.files if self._files else {}

    def _set_up_files(
        self, seed: SeedFiles, suite: Suite | None, ask: Ask | None, leaks: Leaks
    ) -> FileProposer:
        kind = (self.runtime.settings if self.runtime else self.config).sandbox
        setup = FileSetup(self.config, seed, suite, kind, self.folder, ask, leaks)
        self.notices = list(dict.fromkeys([*self.notices, *setup.notices]))
        self._inputs["agent"] = seed.agent.identity.behaviour
        if setup.editor_agent:
            self._inputs["editor"] = setup.editor_agent.identity.behaviour
        return setup.proposer

    def _streaks(self, state: StudyState) -> StudyStreaks:
        config, batches = self.config, state.search.batches
        first = min(config.subset_size, len(config.training))
        working = [each.behaviour for batch in batches for each in batch if each.score]
        stop, seed = self._evaluator.stop, key_of(self._seed, self._seed_files)
        return StudyStreaks(stop, config.max_streak, seed, first, working if batches else None)

    def _trial_evaluator(self, suite: Suite) -> TrialEvaluator:
        config = self.config
        instances = suite.select([*config.training, *config.holdout])
        self.runtime = runtime = Runtime(config, suite, instances, config.out)
        source = self._place.parent if config.evolves_workflow else None
        evaluator = TrialEvaluator(runtime, self.folder, config.model, source, self._files)
        tried = self._workflows_to_check()
        agents = [evaluator.agent(workflow, place) for place, workflow in tried.items()]
        stored = self.folder.manifest().settings if self.folder.exists() else None
        if stored is None or "agent_facts" in stored:
            self._inputs["agent_facts"] = {k: v for each in agents for k, v in each.facts().items()}
        else:
            evaluator.use_agents_of_format_1()
            agents = [evaluator.agent(workflow, place) for place, workflow in tried.items()]
        _check_agents(config, agents, is_new=stored is None)
        notices = [notice for agent in agents for notice in agent.check_tasks(suite, instances)]
        self.notices += dict.fromkeys([*runtime.notices, *notices])
        if config.evolves_workflow:
            self._inputs["agents"] = [agent.identity.behaviour for agent in agents]
        self._inputs["conditions"] = runtime.conditions.model_dump(
            mode="json", exclude={"limits_given"}
        )
        if runtime.conditions.limits_given and "agent_facts" in self._inputs:
            self._inputs["limits_given"] = list(runtime.conditions.limits_given)
        return evaluator

    def _workflows_to_check(self) -> dict[str, Workflow]:
        """The seed, and a lone node for each model that a mutation may choose, by their places."""
        models = list(self.config.space.models)
        if not any(isinstance(node, AgentNode) for node in self._seed.nodes.values()):
            models.append("")  # A new node gets the default.
        workflows = {str(self._place): self._seed}
        for model in models:
            node = AgentNode(id="new_agent", role="builder", model=model)
            alone = self._seed.changed(start_node=node.id, nodes={node.id: node}, edges=())
            workflows[f"models ({model})"] = alone
        return workflows

    def _function_evaluator(self, suite: Suite | None) -> FunctionEvaluator:
        config = self.config
        assert config.evaluator
        if config.model:
            self._seed = self._seed.changed(
                models=self._seed.models | {DEFAULT_MODEL: config.model}
            )
        function = import_function(config.evaluator, config.folder.resolve())
        self.notices += suite.notices if suite else ()
        statements = {k: each.statement for k, each in suite.instances.items()} if suite else {}
        return FunctionEvaluator(config, function, self.folder, statements)


def _check_agents(config: StudyConfig, agents: list[Agent], *, is_new: bool) -> None:
    for agent in agents:
        if is_new:
            refuse_typed_keys(agent)
        if config.budget.usd:
            refuse_unpriced(agent, "a budget in dollars")
        if config.objective == "cheaper":
            refuse_unpriced(agent, "an audit of the cost")
    if config.objective == "cheaper" and all(each.is_free for each in agents):
        raise Refused("The agent costs nothing, so none is cheaper. Use objective: better.")
