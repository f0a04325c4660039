"""A workflow as an agent: a graph, with an agent for each node that works."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from evoshard.agents.base import Agent, Identity, refuse_without_patch, short_name
from evoshard.agents.command import NodeCommand
from evoshard.agents.executor import Executor, in_project
from evoshard.agents.job import AgentResult, Job, total
from evoshard.agents.load import named, single_agent
from evoshard.agents.names import is_model_file
from evoshard.agents.snapshot import Keep
from evoshard.agents.turns import Turn, Turns
from evoshard.agents.workspace import BrokenWorkspace
from evoshard.errors import Refused, listing
from evoshard.files.settings import plain_keys, read_yaml, unstamped
from evoshard.files.stored import digest
from evoshard.installs.built import Built
from evoshard.sandboxes.base import Sandbox
from evoshard.suites.base import Instance, Suite
from evoshard.workflows import validation
from evoshard.workflows.graph import Graph, forks_with_competing_edits
from evoshard.workflows.nodes import AgentNode, FnNode, GateNode, Node
from evoshard.workflows.roles import GATE_PROMPT, PROMPTS
from evoshard.workflows.trace import AgentExit
from evoshard.workflows.workflow import DEFAULT_MODEL, Workflow


class WorkflowAgent(Agent):
    is_user_code = False
    is_workflow = True

    workflow: Workflow
    """It has to be valid."""
    agents: Mapping[str, Agent]
    """By node."""
    models: Mapping[str, Agent]
    """Those that nodes name as their `model`, by that name."""

    @property
    def model_agents(self) -> tuple[Agent, ...]:
        return tuple(self.models.values())

    @property
    def is_free(self) -> bool:
        return all(each.is_free for each in self.models.values())

    @property
    def needs_network(self) -> bool:
        return any(each.needs_network for each in self.agents.values())

    @property
    def has_our_variables(self) -> bool:
        return any(each.has_our_variables for each in self.agents.values())

    @property
    def secret_names(self) -> tuple[str, ...]:
        return tuple(name for each in self.agents.values() for name in each.secret_names)

    def builds(self, kind: type[Sandbox]) -> tuple[Built, ...]:
        found = (built for each in self.agents.values() for built in each.builds(kind))
        return tuple({built.folder: built for built in found}.values())

    def frozen(self, keep: Keep | None) -> dict[str, Any]:
        models = {key: agent.settings(keep) for key, agent in self.models.items()}
        return self.workflow.to_dict() | {"models": models}

    def facts(self) -> dict[str, str]:
        pairs = sorted({pair for each in self.agents.values() for pair in each.facts().items()})
        return {name: ", ".join(v for k, v in pairs if k == name) for name, _ in pairs}

    def unpriced(self) -> str | None:
        return next(filter(None, (each.unpriced() for each in self.models.values())), None)

    def check_unchanged(self) -> None:
        for agent in self.agents.values():
            agent.check_unchanged()

    def as_in_format_1(self) -> Self:
        return self.with_agents(lambda each: each.as_in_format_1())

    def with_agents(self, change: Callable[[Agent], Agent]) -> Self:
        """A copy in which each agent is what `change` makes of it."""
        copy = type(self)(
            workflow=self.workflow,
            agents={node: change(each) for node, each in self.agents.items()},
            models={key: change(each) for key, each in self.models.items()},
        )
        copy._name = self._name
        return copy

    @functools.cached_property
    def identity(self) -> Identity:
        workflow = self.workflow
        shape = workflow.model_dump(mode="json", exclude={"name", "terminal", "models"})
        roles = sorted({getattr(node, "role", "") for node in workflow.nodes.values()})
        prompts = [GATE_PROMPT, *map(PROMPTS.get, roles)]
        behaviours = {node: (each.label, each.behaviour()) for node, each in self.agents.items()}
        return Identity(
            name=self._name or workflow.name, behaviour=digest(shape, prompts, behaviours)
        )

    def check_tasks(self, suite: Suite, instances: Sequence[Instance]) -> list[str]:
        agents = self.agents.values()
        notices = [notice for each in agents for notice in each.check_tasks(suite, instances)]
        if forks := forks_with_competing_edits(self.workflow):
            refuse_without_patch(
                instances,
                f"Several branches of {listing(forks)} edit, so each needs a copy of the work",
                "Have those nodes run one after another.",
            )
        is_mixed = len({each.needs_network for each in agents if not each.on_host}) > 1
        if is_mixed and not any(each.in_place for each in instances):
            notices.append("One node has network: true, so all nodes in the sandbox have it.")
        return list(dict.fromkeys(notices))

    def run(self, job: Job) -> AgentResult:
        assert job.workspace
        written = {path for node in self.workflow.nodes.values() for path in node.writes}
        turns = Turns(job, self.agents, written)
        executor = Executor(self._graph, turns)
        try:
            executor.run(job.workspace)
            agent_exit, detail = _ending(turns, executor)
        except BrokenWorkspace as damage:
            agent_exit, detail = "crashed", str(damage)
        for field in ("cost_usd", "input_tokens", "output_tokens"):
            setattr(job, field, _total(turns.taken, field))
        job.messages += (message for turn in turns.taken for message in turn.work.messages)
        placed = [*executor.steering, *enumerate(turn.record() for turn in turns.taken)]
        nodes = tuple(run for _, run in sorted(placed, key=lambda each: each[0]))
        return AgentResult(agent_exit, detail=detail, nodes=nodes)

    @functools.cached_property
    def _graph(self) -> Graph:
        return Graph(self.workflow)


def _ending(turns: Turns, executor: Executor) -> tuple[AgentExit, str | None]:
    if not turns.deadline.left:
        return "timeout", None
    last = next((turn for turn in reversed(turns.taken) if turn.node.edits_code), None)
    if last and last.work.exit != "finished":
        return last.work.exit, last.work.detail or f"{last.node.id} ran out of time."
    if executor.exhausted:
        return "limit", f"{executor.exhausted} was not satisfied after its last reloop."
    return "finished", last.work.detail if last else None


def _total(turns: Sequence[Turn], field: str) -> Any:
    """None if any agent left it unknown, since a part must not pass for the whole."""
    if any(turn.is_agent and getattr(turn.work, field) is None for turn in turns):
        return None
    return total(getattr(turn.work, field) for turn in turns)


def workflow_agent(
    workflow: Workflow,
    model: str | None = None,
    folder: Path = Path(),
    place: str = "",
    known: dict[str, Agent] | None = None,
) -> WorkflowAgent:
    """Raises Refused unless the workflow is valid and each of its nodes has an agent.

    `known` keeps the agents that are loaded, so that a study's candidates get the same files.
    """
    place = place or f"workflow {workflow.name}"
    validation.check(workflow, place)
    keys = {name: key for name, node in workflow.nodes.items() if (key := _model_key(node))}
    unnamed = [name for name, key in keys.items() if key == DEFAULT_MODEL]
    if unnamed and not model and DEFAULT_MODEL not in workflow.models:
        raise Refused(
            f"{place}: {unnamed[0]} names no model. Give --model, such as mini:MODEL or repair, "
            "or set `default` under the workflow's `models`."
        )
    known = {} if known is None else known
    loaded = {}
    for key in dict.fromkeys(keys.values()):
        is_given = bool(model) and key == DEFAULT_MODEL
        settings = workflow.models.get(key, key)
        mark = digest(key, None if is_given else settings)
        if mark not in known:
            known[mark] = (
                _given_model(model, workflow, folder)
                if model and is_given
                else single_agent(settings, folder, f"{place}, model {key}")
            )
        loaded[key] = known[mark]
    agents = {name: loaded[key] for name, key in keys.items()}
    for name, node in workflow.nodes.items():
        if command := _command(node):
            agents[name] = NodeCommand(command=in_project(command))
    label = f"{workflow.name} ({short_name(loaded[DEFAULT_MODEL])})" if unnamed else workflow.name
    return named(WorkflowAgent(workflow=workflow, agents=agents, models=loaded), label)


def _given_model(model: str, workflow: Workflow, folder: Path) -> Agent:
    if model in workflow.models:
        return single_agent(workflow.models[model], folder, "--model")
    if not is_model_file(model):
        return single_agent(model, Path(), "--model")
    settings = unstamped(plain_keys(read_yaml(Path(model)), model), model)
    settings.pop("name", None)
    return single_agent(settings, Path(model).parent, model)


def _model_key(node: Node) -> str | None:
    if isinstance(node, FnNode):
        return f"python:{node.callable_name}" if node.callable_name else None
    if isinstance(node, AgentNode) or (isinstance(node, GateNode) and not node.evaluator_command):
        return node.model or DEFAULT_MODEL
    return None


def _command(node: Node) -> str | None:
    if isinstance(node, FnNode):
        return node.command.strip()
    return node.evaluator_command if isinstance(node, GateNode) else None


def load_workflow(values: Mapping[str, Any], model: str | None, folder: Path, place: str) -> Agent:
    workflow = Workflow.from_text_values(values, place)
    if model and DEFAULT_MODEL not in map(_model_key, workflow.nodes.values()):
        raise Refused(
            f"Every node of {place} names its own model, so --model would change nothing. "
            "Leave it out, or take `model` off the nodes that should use it."
        )
    return workflow_agent(workflow, model, folder, place)
