"""What every candidate of a study has to keep."""

from pydantic import Field

from evoshard.errors import Refused, suggestion
from evoshard.files.settings import StrictModel
from evoshard.workflows.canonical import model_of
from evoshard.workflows.graph import forks_with_competing_edits
from evoshard.workflows.nodes import NODE_TYPES, AgentNode, GateNode, Node, Words
from evoshard.workflows.roles import PROMPTS
from evoshard.workflows.workflow import MAX_NODES, Workflow


class Constraints(StrictModel):
    mandatory: Words = ()
    """Roles, and node types such as GateNode, of which there has to be at least one."""
    frozen: Words = ()
    """Ids of the seed's nodes that stay as they are. The edges around them may change."""
    max_nodes: int = Field(default=30, ge=1, le=MAX_NODES)
    rival_forks: bool = True
    """Whether several branches of one fork may edit, which takes a copy of the work for each."""

    def violations(self, workflow: Workflow, seed: Workflow) -> list[str]:
        """Empty if a valid workflow may be evaluated. The seed has to have passed `check_seed`."""
        found = []
        if len(workflow.nodes) > self.max_nodes:
            found.append(f"it has {len(workflow.nodes)} nodes, and max_nodes is {self.max_nodes}.")
        found += [f"it has no {name}, which is mandatory." for name in self._missing(workflow)]
        if not self.rival_forks:
            found += [
                f"several branches of {fork} edit." for fork in forks_with_competing_edits(workflow)
            ]
        for name in self.frozen:
            if name not in workflow.nodes:
                found.append(f"the frozen node {name} is gone.")
            elif changed := _changes(name, seed, workflow):
                found.append(f"the frozen node {name} differs in {', '.join(changed)}.")
        return found

    def check_seed(self, seed: Workflow, place: str) -> None:
        """Refuse constraints that the seed itself does not meet."""
        known = [*PROMPTS, *(kind.__name__ for kind in NODE_TYPES)]
        found = [
            f"frozen names {name}, which is not a node of the seed workflow"
            f"{suggestion(name, seed.nodes)}. Correct or remove it."
            for name in self.frozen
            if name not in seed.nodes
        ]
        for name in self._missing(seed):
            hint = suggestion(name, known) or suggestion(f"{name}Node", known)
            found.append(
                f"{name} is mandatory, but the seed workflow has no node of that role or type"
                f"{'' if name in known else hint}. Add one, or take it out of mandatory."
            )
        if len(seed.nodes) > self.max_nodes:
            found.append(
                f"the seed workflow has {len(seed.nodes)} nodes, and max_nodes is "
                f"{self.max_nodes}. Raise it."
            )
        if found:
            raise Refused(*(f"{place}: {problem}" for problem in found))

    def _missing(self, workflow: Workflow) -> list[str]:
        nodes = workflow.nodes.values()
        return [name for name in self.mandatory if not any(is_a(node, name) for node in nodes)]


def is_a(node: Node, component: str) -> bool:
    """Whether the node has this role or type."""
    return type(node).__name__ == component or (
        isinstance(node, AgentNode) and node.role == component
    )


def _changes(name: str, seed: Workflow, workflow: Workflow) -> list[str]:
    old, new = seed.nodes[name], workflow.nodes[name]
    if type(old) is not type(new):
        return ["_type"]
    changed = [field for field, value in vars(old).items() if getattr(new, field) != value]
    if (
        isinstance(old, AgentNode | GateNode)
        and "model" not in changed
        and model_of(seed, old.model) != model_of(workflow, old.model)
    ):
        changed.append("what its model stands for")
    return changed
