"""Check all of a study's input, then make its folder or take up the one that is there."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from evoshard.agents.function import import_function
from evoshard.agents.secrets import Secrets
from evoshard.data import SEED_WORKFLOW
from evoshard.errors import Refused, listing
from evoshard.files import atomic
from evoshard.runs.bench import Bench
from evoshard.runs.stations import Attempt
from evoshard.search.constraints import Constraints
from evoshard.search.engine import Search
from evoshard.search.models import SearchState
from evoshard.studies.config import StudyConfig
from evoshard.studies.evaluator import Evaluator, FunctionEvaluator
from evoshard.studies.folder import StudyFolder
from evoshard.studies.manifest import check_resume, manifest_of
from evoshard.studies.models import StudyResult, StudyState
from evoshard.studies.parts import own_subset, proposer_of
from evoshard.studies.splits import check_budget, power_statement, with_splits
from evoshard.studies.study import Study
from evoshard.studies.tables import write_tables
from evoshard.studies.trials import BenchEvaluator, attempt_once
from evoshard.suites.base import Suite
from evoshard.suites.load import load_suite
from evoshard.workflows import validation
from evoshard.workflows.canonical import behaviour
from evoshard.workflows.nodes import AgentNode
from evoshard.workflows.workflow import Workflow


class Setup:
    """A study that has passed every check, and has its folder."""

    def __init__(self, config: StudyConfig) -> None:
        """Raises Refused, with nothing spent or written, if the study cannot go ahead."""
        self.folder = StudyFolder(config.out)
        begun = self.folder.manifest().source if self.folder.is_begun() else None
        suite = load_suite(config.tasks, config.split, resuming=begun) if config.tasks else None
        self.config = config = with_splits(config, suite)
        check_budget(config)
        self.notices = [power_statement(config)]

        self._place = config.seed_workflow or SEED_WORKFLOW
        self._seed = Workflow.load(self._place)
        validation.check(self._seed, str(self._place))
        on_bench = suite.instances.values() if suite and not config.evaluator else ()
        self._constraints = Constraints(
            mandatory=config.mandatory,
            frozen=config.frozen,
            max_nodes=config.max_nodes,
            rival_forks=not any(each.in_place for each in on_bench),
        )
        self._constraints.check_seed(self._seed, str(self._place))
        self._inputs: dict[str, Any] = {"tasks": suite and suite.source.digest}
        self.bench: Bench | None = None
        """None if the user's evaluator takes its place."""
        if suite and not config.evaluator:
            self._evaluator: Evaluator = self._bench_evaluator(suite)
        else:
            self._evaluator = self._function_evaluator(suite)
        self._inputs["seed_workflow"] = behaviour(self._seed)
        self._subset = own_subset(config)
        self._proposer = proposer_of(config, self._seed, self._constraints)

        self._manifest = manifest_of(config, self._inputs, suite.source if suite else None)
        if written := Secrets().found_in(f"{self._manifest} {self._seed}"):
            raise Refused(
                f"The study's settings hold the value of {listing(written)}, and they are stored "
                "in its folder. Pass the variable by its name."
            )
        try:
            with atomic.new_folder(self.folder.path) as draft:
                self._manifest.save(StudyFolder(draft).manifest_path, indent=2)
        except atomic.FolderTaken:
            check_resume(self.folder, self._manifest)

    @contextlib.contextmanager
    def working(self, attempt: Attempt = attempt_once) -> Iterator[Study]:
        """Hold the folder, and yield the study as its checkpoint has it."""
        config, folder = self.config, self.folder
        if isinstance(self._evaluator, BenchEvaluator):
            self._evaluator.attempt = attempt
        training = config.training_instances or ()
        with folder.locked(), self._evaluator.working():
            self._manifest.save(folder.manifest_path, indent=2)
            at_once = math.ceil(config.workers / config.subset_size)
            state = folder.state() or StudyState(search=SearchState(at_once=at_once))
            search = Search(
                config, self._seed, training, self._constraints, state.search, self._subset
            )
            yield Study(config, state, search, self._evaluator, self._proposer, folder.checkpoint)

    def finish(self, study: Study, result: StudyResult) -> StudyResult:
        champion = study.search.champion.individual.workflow
        self._evaluator.standalone(champion).save(self.folder.best_path)
        write_tables(self.folder, study.state, study.search)
        result.save(self.folder.result_path, indent=2)
        return result

    def _bench_evaluator(self, suite: Suite) -> BenchEvaluator:
        config = self.config
        ids = [*(config.training_instances or ()), *(config.holdout_instances or ())]
        instances = suite.select(ids)
        self.bench = bench = Bench(config.bench, suite, instances)
        evaluator = BenchEvaluator(bench, self.folder, config.model, self._place.parent)
        agents = [evaluator.agent(self._seed, str(self._place))]
        # Whatever model a mutation may choose has to work too.
        has_agent = any(isinstance(node, AgentNode) for node in self._seed.nodes.values())
        for model in (*config.space.models, *[""] * (not has_agent)):
            node = AgentNode(id="new_agent", role="builder", model=model)
            alone = self._seed.changed(start_node=node.id, nodes={node.id: node}, edges=())
            agents.append(evaluator.agent(alone, "models"))
        notices = [notice for agent in agents for notice in agent.check(suite, instances)]
        self.notices += dict.fromkeys([*bench.notices, *notices])
        self._inputs["agents"] = [agent.identity.behaviour for agent in agents]
        self._inputs["conditions"] = bench.conditions.model_dump(mode="json")
        return evaluator

    def _function_evaluator(self, suite: Suite | None) -> FunctionEvaluator:
        config = self.config
        assert config.evaluator
        if config.model:
            self._seed = self._seed.changed(models=self._seed.models | {"default": config.model})
        function = import_function(config.evaluator, config.folder.resolve())
        self.notices += suite.notices if suite else ()
        statements = {k: each.statement for k, each in suite.instances.items()} if suite else {}
        return FunctionEvaluator(config, function, self.folder, statements)
