"""A workflow while it is being changed."""

import copy
from collections.abc import Callable, Collection, Iterable
from itertools import count
from typing import NamedTuple, Self

from evoshard.workflows.canonical import mentions, runs_a_program
from evoshard.workflows.graph import Graph
from evoshard.workflows.nodes import ForkNode, GateNode, JoinNode, Node
from evoshard.workflows.workflow import CONDITIONS, Condition, Edge, Workflow


class Impossible(Exception):
    """This change cannot be made to this workflow. The draft is then of no more use."""


class Gap(NamedTuple):
    """An edge at which a node can be inserted. None stands for the start or the end."""

    source: str | None
    target: str | None


class Draft:
    """Begins as a valid workflow, and need not stay one. It never lets a frozen node change."""

    def __init__(self, parent: Workflow, frozen: Collection[str] = ()) -> None:
        self.parent = parent
        self.frozen = frozen
        self.start: str | None = parent.start_node
        self.nodes = dict(parent.nodes)
        self.edges: dict[tuple[str, Condition], str] = {}
        """The target of each edge, by source and condition. Those of forks are in `branches`."""
        self.branches: dict[str, list[str]] = {}
        self.joins: dict[str, str] = {}
        """The first nodes of each fork's branches, and its join."""
        self.remarks: list[str] = []
        """All that was changed in consequence of a mutation, for its record."""
        graph = Graph(parent)
        for source, target, condition in graph.links:
            if isinstance(node := self.nodes[source], ForkNode):
                self.branches[source] = list(node.targets)
                self.joins[source] = graph.closing(target) or ""
            else:
                self.edges[source, condition] = target

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.nodes, twin.edges, twin.joins = dict(self.nodes), dict(self.edges), dict(self.joins)
        twin.branches = {fork: list(targets) for fork, targets in self.branches.items()}
        twin.remarks = list(self.remarks)
        return twin

    def after(self, name: str) -> str | None:
        return self.edges.get((name, "proceed"))

    def successors(self, name: str, *, loops: bool = True) -> list[str]:
        taken = CONDITIONS if loops else ("proceed", "halt")
        return self.branches.get(name) or [
            self.edges[name, each] for each in taken if (name, each) in self.edges
        ]

    def later(
        self, name: str, *, loops: bool = True, until: Callable[[str], bool] | None = None
    ) -> list[str]:
        """The nodes that can run after this one, the nearest first, not looking past `until`."""
        found = list(dict.fromkeys(self.successors(name, loops=loops)))
        for each in found:
            if not (until and until(each)):
                found += [n for n in self.successors(each, loops=loops) if n not in found]
        return found

    def earlier(self, name: str) -> list[str]:
        """The nodes that can run before this one first does, the nearest first."""
        sources: dict[str, list[str]] = {}
        for each in self.nodes:
            for target in self.successors(each, loops=False):
                sources.setdefault(target, []).append(each)
        found = [name]
        for each in found:
            found += [n for n in dict.fromkeys(sources.get(each, ())) if n not in found]
        return found[1:]

    def line(self, first: str | None) -> list[str]:
        """The nodes from this one to the end of its branch. A fork stands for all to its join."""
        found = []
        while first and not isinstance(self.nodes[first], JoinNode):
            found.append(first)
            first = self.after(self.joins.get(first, first))
        return found

    def gaps(self) -> list[Gap]:
        found = [Gap(None, self.start)]
        for name in self.nodes:
            into_branches = [Gap(name, each) for each in self.branches.get(name, ())]
            found += into_branches or [Gap(name, self.after(name))]
        return found

    def new_name(self, stem: str) -> str:
        """An id that is free, and whose note is too."""
        paths = {path for node in self.nodes.values() for path in node.reads + node.writes}
        names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
        return next(n for n in names if n not in self.nodes and note_of(n) not in paths)

    def change(self, name: str, **fields: object) -> None:
        if name in self.frozen:
            raise Impossible(f"{name} is frozen")
        self.nodes[name] = self.nodes[name].changed(**fields)

    def give(self, reader: str, paths: Iterable[str]) -> None:
        """Let a node read more notes."""
        reads = self.nodes[reader].reads
        if new := [path for path in dict.fromkeys(paths) if path not in reads]:
            self.change(reader, reads=(*reads, *new))
            self.remarks.append(f"{reader} reads {', '.join(new)}")

    def take(self, reader: str, paths: Collection[str]) -> None:
        """Stop a node from reading notes, unless its prompt or its program counts on them."""
        node = self.nodes[reader]
        text = "\n".join(value for value in vars(node).values() if isinstance(value, str))
        if runs_a_program(node) or any(mentions(text, path) for path in paths):
            raise Impossible(f"{reader} needs {', '.join(paths)}")
        self.change(reader, reads=[path for path in node.reads if path not in paths])
        self.remarks.append(f"{reader} no longer reads {', '.join(paths)}")

    def notes(self, name: str) -> tuple[str, ...]:
        """What a node writes. One that writes nothing is given a note for its answer."""
        if not self.nodes[name].writes:
            used = {path for node in self.nodes.values() for path in node.reads + node.writes}
            path = note_of(name)
            self.change(name, writes=[note_of(self.new_name(name)) if path in used else path])
        return self.nodes[name].writes

    def insert(self, node: Node, gap: Gap) -> None:
        self.nodes[node.id] = node
        if gap.source is None:
            self.start = node.id
        elif gap.source in self.branches:
            targets = self.branches[gap.source]
            targets[:] = [node.id if each == gap.target else each for each in targets]
        else:
            self.edges[gap.source, "proceed"] = node.id
        if gap.target:
            self.edges[node.id, "proceed"] = gap.target

    def reroute(self, old: str, new: str | None) -> None:
        """Point every edge into `old` at `new`, or at the end if that is None."""
        self.start = new if self.start == old else self.start
        ways = {way: new if target == old else target for way, target in self.edges.items()}
        self.edges = {way: target for way, target in ways.items() if target}
        for fork, targets in self.branches.items():
            moved = (new if each == old else each for each in targets)
            targets[:] = [each for each in moved if each and each != self.joins[fork]]

    def enclose(self, names: list[str], successor: str | None) -> str:
        """Make each node a branch of a new fork, which takes the place of all of them."""
        fork, join = self.new_name("fork"), self.new_name("join")
        for name in names:
            self.reroute(name, fork)
        self.nodes[fork] = ForkNode(id=fork, targets=tuple(names))
        self.nodes[join] = JoinNode(id=join, sources=tuple(names))
        self.branches[fork], self.joins[fork] = list(names), join
        self.edges |= {(name, "proceed"): join for name in names}
        if successor:
            self.edges[join, "proceed"] = successor
        return fork

    def finish(self) -> Workflow:
        """The workflow, with its nodes in running order and every edge written out."""
        if self.start is None:
            raise Impossible("no node is left")
        links: list[tuple[str, str, Condition]] = []
        for name in (order := self._running_order(self.start)):
            links += [(name, target, "proceed") for target in self.branches.get(name, ())]
            links += [(name, self.edges[name, c], c) for c in CONDITIONS if (name, c) in self.edges]
        for name, node in list(self.nodes.items()):
            if isinstance(node, ForkNode) and list(node.targets) != self.branches[name]:
                self.change(name, targets=self.branches[name])
            elif isinstance(node, JoinNode):
                sources = list(dict.fromkeys(link[0] for link in links if link[1] == name))
                if set(sources) != set(node.sources):
                    self.change(name, sources=sources)
        edges = tuple(
            Edge(source=s, target=t, condition=c if isinstance(self.nodes[s], GateNode) else None)
            for s, t, c in links
        )
        nodes = {name: self.nodes[name] for name in order}
        return self.parent.model_copy(
            update={"start_node": self.start, "nodes": nodes, "edges": edges}
        )

    def _running_order(self, start: str) -> list[str]:
        done: dict[str, None] = {}
        entered = set()

        def visit(name: str) -> None:
            entered.add(name)
            for each in reversed(self.successors(name, loops=False)):
                if each not in entered:
                    visit(each)
            done[name] = None

        visit(start)
        return [*reversed(done), *(name for name in self.nodes if name not in done)]


def note_of(name: str) -> str:
    return f"notes/{name}.md"
