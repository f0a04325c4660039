"""Walks a workflow's graph: through gates and loops, and along branches side by side."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import dataclass, field

from evoshard.agents.briefs import gate_answer
from evoshard.agents.turns import Turn, Turns, WorkNode
from evoshard.agents.workspace import BrokenWorkspace, GitWorkspace, Workspace
from evoshard.errors import Stopped
from evoshard.threads import in_background
from evoshard.workflows.graph import Graph
from evoshard.workflows.nodes import ForkNode, GateNode, JoinNode
from evoshard.workflows.trace import NodeRun


@dataclass
class _Lane:
    """One line of work: the whole workflow's, or a branch's."""

    workspace: Workspace
    notes: dict[str, bytes | Future[Turn]] = field(default_factory=dict)
    feedback: str = ""
    """From a gate, for the next node that works."""

    def read(self, paths: tuple[str, ...]) -> dict[str, bytes]:
        """Waits for writers that do not block. A note that no one got to write is left out."""
        found = {
            path: note.result().work.files.get(path) if isinstance(note, Future) else note
            for path in paths
            if (note := self.notes.get(path)) is not None
        }
        return {path: note for path, note in found.items() if note is not None}


@dataclass(frozen=True)
class _Branch:
    name: str
    patch: bytes
    passed: bool
    """False if a gate ended it, or the join's check failed in it."""
    notes: dict[str, bytes | Future[Turn]]


class Executor:
    """One rollout of a valid workflow. Where no copies can be had, its nodes take turns."""

    def __init__(self, graph: Graph, turns: Turns) -> None:
        self._graph, self._turns = graph, turns
        self._reloops: Counter[str] = Counter()
        self._answers: dict[str, str] = {}
        self._background: list[Future[Turn]] = []
        self._copies: set[GitWorkspace] = set()
        self._ended = False
        self.steering: list[tuple[int, NodeRun]] = []
        """The runs of forks and joins, each with the number of turns that came before it."""
        self.exhausted: str | None = None
        """A gate that wanted more reloops than it may have."""

    def run(self, workspace: Workspace) -> None:
        """Afterwards the work that counts is in the workspace's last snapshot."""
        try:
            self._follow(self._graph.workflow.start_node, _Lane(workspace))
            for turn in self._background:
                turn.result()
        finally:
            # After a fault, nothing may go on spending.
            self._ended = True
            for copy in list(self._copies):
                copy.sandbox.shut_down()

    def _follow(self, name: str | None, lane: _Lane) -> bool:
        """Go on to the end or to a join. Returns False if a gate ended the lane."""
        while name and self._turns.deadline.left:
            node = self._graph.workflow.nodes[name]
            if isinstance(node, JoinNode):
                return True
            if isinstance(node, ForkNode):
                name = self._graph.after(self._fork(node, lane))
            elif isinstance(node, GateNode):
                name = self._gate(node, lane)
            else:
                self._work(node, lane)
                name = self._graph.after(name)
        return name is not None

    def _work(self, node: WorkNode, lane: _Lane) -> Turn | None:
        told = {}
        if lane.feedback:
            told["Your earlier answer"] = self._answers.get(node.id, "")
            told["Feedback on the work so far"], lane.feedback = lane.feedback, ""
        notes = lane.read(node.reads)
        if not node.blocking and isinstance(lane.workspace, GitWorkspace):
            state = lane.workspace.patch

            def aside() -> Turn:
                with self._copy(state) as copy:
                    return self._turns.take(node, copy, notes, told)

            self._background.append(in_background(aside))
            lane.notes |= dict.fromkeys(node.writes, self._background[-1])
            return None
        turn = self._turns.take(node, lane.workspace, notes, told)
        self._answers[node.id] = turn.work.answer
        lane.notes |= {
            path: turn.work.files[path] for path in node.writes if path in turn.work.files
        }
        return turn

    def _gate(self, gate: GateNode, lane: _Lane) -> str | None:
        turn = self._work(gate, lane)
        assert turn
        answer, feedback = gate_answer(turn.work.answer)
        if gate.evaluator_type == "fn":
            if turn.outcome != "finished" and answer != "halt":
                answer, feedback = "reloop", feedback.strip() or turn.detail or "It timed out."
            answer = answer or "proceed"
        if answer:
            shown = self._turns.secrets.hidden(feedback)[:500]
            turn.outcome, turn.detail = answer, None if answer == "proceed" else shown
        elif turn.outcome == "finished":
            turn.outcome = "no_answer"
        # A gate that could not judge does not stand in the way of the work.
        answer = answer or "proceed"
        if answer == "reloop":
            self._reloops[gate.id] += 1
            if not self._graph.after(gate.id, "reloop"):
                answer = "halt"
            elif self._reloops[gate.id] > gate.max_reloops:
                answer, self.exhausted = "halt", gate.id
        lane.feedback = "" if answer == "proceed" else feedback
        return self._graph.after(gate.id, answer)

    def _fork(self, fork: ForkNode, lane: _Lane) -> str:
        """Run the branches and join them. Returns the join's id."""
        join = self._graph.workflow.nodes[self._graph.closing(fork.targets[0]) or ""]
        assert isinstance(join, JoinNode)
        started = time.monotonic()
        _gather(fork, lane)
        has_copies = isinstance(lane.workspace, GitWorkspace)
        branches = (self._at_once if has_copies else self._in_turn)(fork, join, lane)
        self._note(fork.id, started, None)

        started, lane.feedback, before = time.monotonic(), "", dict(lane.notes)
        for branch in reversed(branches):
            lane.notes |= {p: note for p, note in branch.notes.items() if note is not before.get(p)}
        _gather(join, lane)
        told = "The branches took turns in one container."
        if isinstance(lane.workspace, GitWorkspace):
            told = _join(join, branches, lane.workspace)
        self._note(join.id, started, told)
        return join.id

    def _at_once(self, fork: ForkNode, join: JoinNode, lane: _Lane) -> list[_Branch]:
        state = lane.workspace.patch
        running = [
            in_background(functools.partial(self._branch, target, join, state, lane))
            for target in fork.targets
        ]
        for done in wait(running, return_when=FIRST_EXCEPTION).done:
            done.result()
        return [each.result() for each in running]

    def _in_turn(self, fork: ForkNode, join: JoinNode, outer: _Lane) -> list[_Branch]:
        """The one branch that may edit goes last, so that the others see what a copy would show."""
        branches = {}
        for target in sorted(fork.targets, key=self._graph.edits):
            lane = _Lane(outer.workspace, dict(outer.notes), outer.feedback)
            branches[target] = _Branch(target, b"", self._follow(target, lane), lane.notes)
        return [branches[target] for target in fork.targets]

    def _branch(self, target: str, join: JoinNode, state: bytes, outer: _Lane) -> _Branch:
        with self._copy(state) as copy:
            base, lane = copy.current, _Lane(copy, dict(outer.notes), outer.feedback)
            try:
                passed, patch = self._follow(target, lane), copy.changes(base)
            except BrokenWorkspace:
                return _Branch(target, b"", False, lane.notes)
            if passed and patch and join.check_command:
                command, seconds = in_project(join.check_command), self._turns.deadline.left
                passed = copy.sandbox.run(command, timeout=seconds, activate=True).exit_code == 0
            return _Branch(target, patch, passed, lane.notes)

    @contextlib.contextmanager
    def _copy(self, state: bytes) -> Iterator[GitWorkspace]:
        workspace = self._turns.job.workspace
        assert isinstance(workspace, GitWorkspace)
        with workspace.fresh() as copy:
            self._copies.add(copy)
            if self._ended:
                raise Stopped
            copy.restore(state)
            yield copy

    def _note(self, node: str, started: float, detail: str | None) -> None:
        seconds = time.monotonic() - started
        run = NodeRun(node=node, outcome="finished", seconds=seconds, detail=detail)
        self.steering.append((len(self._turns.taken), run))


def in_project(command: str) -> str:
    """Fill in `{project_path}`, by a variable so that a strange path cannot become code."""
    filled = command.replace("{project_path}", "${EVOSHARD_PROJECT}")
    return command if filled == command else f"export EVOSHARD_PROJECT=$PWD\n{filled}"


def _gather(node: ForkNode | JoinNode, lane: _Lane) -> None:
    if node.writes:
        lane.notes |= dict.fromkeys(node.writes, b"\n\n".join(lane.read(node.reads).values()))


def _join(join: JoinNode, branches: list[_Branch], workspace: GitWorkspace) -> str:
    """Bring the branches' edits into the workspace, and say whose were kept."""
    edited = [branch for branch in branches if branch.patch]
    chosen = [branch for branch in edited if branch.passed] or edited
    kept: dict[bytes, str] = {}
    for branch in chosen[: 1 if join.strategy == "pick" else None]:
        if branch.patch not in kept and workspace.apply(branch.patch):
            kept[branch.patch] = branch.name
    left = [branch.name for branch in edited if branch.patch not in kept]
    told = f"Kept the edits of {', '.join(kept.values())}." if kept else "No branch edited code."
    return told + (f" Left out those of {', '.join(left)}." if left else "")
