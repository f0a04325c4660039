"""An agent that works in a sandbox: a workflow, with a solver for each of its nodes."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from evoshard.agents.base import Agent, Assignment, Identity, Rollout, refuse_in_place
from evoshard.agents.executor import Executor
from evoshard.agents.job import Deadline, added
from evoshard.agents.journal import Journal
from evoshard.agents.place import Place, Ruined
from evoshard.agents.secrets import Secrets
from evoshard.agents.site import Site
from evoshard.agents.solver import Solver
from evoshard.agents.turns import Turn, Turns
from evoshard.agents.workspace import open_workspace
from evoshard.errors import Fault, Refused, listing
from evoshard.files.stored import digest
from evoshard.suites.base import Instance, Suite
from evoshard.suites.in_place import InPlace
from evoshard.workflows.graph import Graph
from evoshard.workflows.rivals import rival_forks
from evoshard.workflows.roles import GATE_PROMPT, PROMPTS
from evoshard.workflows.trace import AgentExit, NodeRun
from evoshard.workflows.workflow import Workflow


class LiveAgent(Agent):
    def __init__(
        self,
        name: str,
        workflow: Workflow,
        solvers: Mapping[str, Solver],
        definition: dict[str, Any],
    ) -> None:
        """`solvers` has one for each node that works. The workflow has to be valid."""
        self._graph, self._solvers, self.definition = Graph(workflow), solvers, definition
        self._needs_network = any(solver.needs_network for solver in solvers.values())
        self.secret_names = tuple(name for each in solvers.values() for name in each.secret_names)
        if written := self._secrets().found_in(str(definition)):
            raise Refused(
                f"The agent's settings hold the value of {listing(written)}, and they are stored "
                "with the run. Pass the variable by its name: see `env` in docs/agents.md."
            )
        shape = workflow.model_dump(mode="json", exclude={"name", "terminal", "models"})
        roles = sorted({getattr(node, "role", "") for node in workflow.nodes.values()})
        prompts = [GATE_PROMPT, *map(PROMPTS.get, roles)]
        behaviours = {node: (each.label, each.behaviour()) for node, each in solvers.items()}
        self.identity = Identity(name=name, behaviour=digest(shape, prompts, behaviours))

    def check(self, suite: Suite, instances: Sequence[Instance]) -> list[str]:
        if silent := [instance.id for instance in instances if not instance.statement.strip()]:
            raise Refused(f"{suite.name} has no statement for {listing(silent)}. Add one.")
        solvers = self._solvers.values()
        for folder in filter(None, (each.carried_folder for each in solvers)):
            if inside := [p for p in suite.answer_paths if p == folder or folder in p.parents]:
                raise Refused(
                    f"The agent's files, {folder}, hold {listing(sorted(inside), 3)}, which would "
                    "give the answers away. Put the agent in a folder of its own."
                )
        in_place = [each for each in instances if isinstance(each, InPlace)]
        self._check_in_place(in_place)
        notices = [notice for each in solvers for notice in each.check()]
        if not in_place and len({each.needs_network for each in solvers if not each.on_host}) > 1:
            notices.append("One node has network: true, so all nodes in the sandbox have it.")
        return list(dict.fromkeys(notices))

    def run(self, assignment: Assignment) -> Rollout:
        instance = assignment.instance
        secrets = self._secrets(*instance.secret_names if isinstance(instance, InPlace) else ())
        try:
            return self._run(assignment, secrets)
        except (Fault, Refused) as error:  # They may quote the agent.
            raise type(error)(*(secrets.hidden(str(each)) for each in error.args)) from None

    def _secrets(self, *more: str) -> Secrets:
        all_in_reach = any(each.has_our_variables for each in self._solvers.values())
        return Secrets([*self.secret_names, *more], all_in_reach=all_in_reach)

    def _check_in_place(self, instances: Sequence[InPlace]) -> None:
        if on_host := sorted({each.label for each in self._solvers.values() if each.on_host}):
            refuse_in_place(instances, f"{listing(on_host)} works on a copy on this machine")
        if instances and (forks := rival_forks(self._graph.workflow)):
            refuse_in_place(
                instances,
                f"Several branches of {listing(forks)} edit, so each needs a copy of the work",
                "Have those nodes run one after another.",
            )
        offline = [each.id for each in instances if not each.agent_is_online]
        if self._needs_network and offline:
            raise Refused(
                f"The agent has network: true, and {listing(offline, 3)} allows it no network. "
                "Leave those tasks out with --ids, or use mini:, which calls its model from here."
            )

    def _run(self, assignment: Assignment, secrets: Secrets) -> Rollout:
        spec = dataclasses.replace(assignment.spec, network=self._needs_network, capabilities=())
        fresh = functools.partial(open_workspace, assignment.sandboxes, spec, assignment.instance)
        nodes = self._graph.workflow.nodes.values()
        written = sorted({path for node in nodes for path in node.writes})
        machine = assignment.machine
        if machine and self._needs_network and not machine.online:
            raise Refused("The agent has network: true, so it cannot work with --no-network here.")
        opening: contextlib.AbstractContextManager[Place]
        opening = contextlib.nullcontext(Site(machine, written)) if machine else fresh()
        with opening as workspace:
            # What the repository has already is code, even if a node says that it writes it.
            note_paths = sorted(set(written) - workspace.existing(written))
            journal = Journal(assignment.journal if len(nodes) > 1 else None)
            deadline = Deadline(assignment.timeout)
            turns = Turns(assignment, self._solvers, deadline, note_paths, secrets, journal)
            executor = Executor(self._graph, turns, fresh)
            try:
                executor.run(workspace)
                agent_exit, detail = _ending(turns, executor)
            except Ruined as ruin:
                agent_exit, detail = "crashed", str(ruin)
            seconds = assignment.timeout - deadline.left

        if (patch := secrets.hidden_in_patch(workspace.patch)) != workspace.patch:
            detail = f"{detail or ''} A secret in the patch was replaced by its name.".strip()
        return Rollout(
            patch=patch,
            agent_exit=agent_exit,
            cost_usd=_total(turns.taken, "cost_usd"),
            input_tokens=_total(turns.taken, "input_tokens"),
            output_tokens=_total(turns.taken, "output_tokens"),
            agent_seconds=seconds,
            nodes=tuple(_node_runs(turns, executor)),
            detail=detail,
            messages=tuple(message for turn in turns.taken for message in turn.work.messages),
        )


def _ending(turns: Turns, executor: Executor) -> tuple[AgentExit, str | None]:
    if not turns.deadline.left:
        return "timeout", f"The agent was stopped after {turns.assignment.timeout:g} s."
    last = next((turn for turn in reversed(turns.taken) if turn.node.edits_code), None)
    if last and last.work.exit != "finished":
        return last.work.exit, last.work.detail or f"{last.node.id} ran out of time."
    if executor.exhausted:
        return "limit", f"{executor.exhausted} was not satisfied after its last reloop."
    return "finished", None


def _total(turns: Sequence[Turn], field: str) -> Any:
    """None if any agent left it unknown, since a part must not pass for the whole."""
    if any(turn.is_agent and getattr(turn.work, field) is None for turn in turns):
        return None
    return functools.reduce(added, (getattr(turn.work, field) for turn in turns), None)


def _node_runs(turns: Turns, executor: Executor) -> list[NodeRun]:
    """In the order in which they ended."""
    placed = [*executor.steering, *enumerate(turn.record() for turn in turns.taken)]
    return [run for _, run in sorted(placed, key=lambda each: each[0])]
