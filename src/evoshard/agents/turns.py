"""The turns of one rollout: each puts a solver to work, and is recorded."""

import contextlib
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from evoshard.agents.base import Assignment
from evoshard.agents.briefs import brief
from evoshard.agents.job import Deadline, Job, Outcome
from evoshard.agents.solver import Solver
from evoshard.agents.workspace import Workspace
from evoshard.errors import Fault
from evoshard.workflows.nodes import AgentNode, FnNode, GateNode, PostCheck
from evoshard.workflows.roles import GATE_ANSWERS, GATE_PROMPT, PROMPTS
from evoshard.workflows.trace import NodeOutcome, NodeRun

Worker = AgentNode | FnNode | GateNode


@dataclass
class Turn:
    node: Worker
    job: Job
    result: Outcome
    seconds: float
    files: dict[str, bytes]
    """Those of its `writes` and of its post checks that exist."""
    outcome: NodeOutcome
    detail: str | None

    @property
    def is_agent(self) -> bool:
        """Whether it may have cost money, so that a total without it would be wrong."""
        node = self.node
        return (
            node.evaluator_type == "agent"
            if isinstance(node, GateNode)
            else (isinstance(node, AgentNode))
        )

    def record(self) -> NodeRun:
        return NodeRun(
            node=self.node.id,
            outcome=self.outcome,
            seconds=self.seconds,
            cost_usd=self.job.cost_usd,
            input_tokens=self.job.input_tokens,
            output_tokens=self.job.output_tokens,
            detail=self.detail,
        )


@dataclass
class Turns:
    assignment: Assignment
    solvers: Mapping[str, Solver]
    """By node."""
    deadline: Deadline
    note_paths: Collection[str]
    """Files that pass between nodes, and are never part of the repository."""
    taken: list[Turn] = field(default_factory=list)

    def take(
        self, node: Worker, workspace: Workspace, notes: Mapping[str, bytes], told: dict[str, str]
    ) -> Turn:
        """Give a node its attempts, and return the last. `told` is more text, by heading."""
        checks = node.post_checks if isinstance(node, AgentNode) else ()
        attempts = node.max_iterations if isinstance(node, AgentNode) else 1
        while True:
            turn = self._attempt(node, workspace, notes, told, [check.path for check in checks])
            if turn.outcome == "finished" and (failed := _failed(checks, turn.files)):
                turn.outcome, turn.detail = "check_failed", " ".join(failed)
            self.taken.append(turn)
            attempts -= 1
            if turn.outcome == "finished" or not attempts or not self.deadline.left:
                return turn
            cause = turn.detail or "It ran out of time."
            told = told | {"Your last attempt fell short": f"{cause}\n\n{turn.result.answer}"}

    def _attempt(
        self,
        node: Worker,
        workspace: Workspace,
        notes: Mapping[str, bytes],
        told: dict[str, str],
        checked: list[str],
    ) -> Turn:
        solver = self.solvers[node.id]
        with _place(workspace, solver.on_host, keep=node.edits_code) as place:
            place.put({path: note for path, note in notes.items() if path in self.note_paths})
            sections = {f"Note: {path}": n.decode(errors="replace") for path, n in notes.items()}
            job = self._job(node, place, sections | told)
            started = time.monotonic()
            result = solver.work(job)
            seconds = time.monotonic() - started
            place.sandbox.end_processes()
            files = place.get([*node.writes, *checked], remove=self.note_paths)
        for path in set(node.writes) & set(self.note_paths):
            if path not in files or files[path] == notes.get(path):
                files[path] = result.answer.encode(errors="replace")
        return Turn(node, job, result, seconds, files, result.exit, result.detail)

    def _job(self, node: Worker, place: Workspace, sections: dict[str, str]) -> Job:
        assignment = self.assignment
        if isinstance(node, AgentNode):
            role, template = node.role, node.prompt_template or PROMPTS[node.role]
            if not node.edits_code:
                sections["Your part"] = "Your answer is passed on. Any edit of yours is undone."
        elif isinstance(node, FnNode):
            role, template = "command", node.notes
        else:
            role, template = "gate", node.gate_prompt or GATE_PROMPT
            if node.evaluator_role:
                own = PROMPTS.get(node.evaluator_role, f"You are the {node.evaluator_role}.")
                template = f"{own}\n\n{template}"
            sections["Your answer"] = GATE_ANSWERS
        return Job(
            instance_id=assignment.instance.id,
            repeat=assignment.repeat,
            statement=brief(template, assignment.instance.statement, place.path, sections),
            role=role,
            tools=node.tools if isinstance(node, AgentNode) else (),
            max_steps=node.max_steps if isinstance(node, AgentNode) else None,
            node=node.id,
            sandbox=place.sandbox,
            deadline=Deadline(node.timeout, self.deadline),
            stopped=assignment.sandboxes.stopped,
            notice=assignment.notice,
            on_charge=assignment.charge,
        )


@contextlib.contextmanager
def _place(workspace: Workspace, on_host: bool, *, keep: bool) -> Iterator[Workspace]:
    """Where a turn is taken. Afterwards its changes are in `workspace`, or are undone."""
    if not on_host:
        yield workspace
        workspace.snapshot() if keep else workspace.revert()
        return
    with workspace.copy_on_host() as copy:
        yield copy
        if keep and copy.snapshot() and not workspace.apply(copy.changes(copy.start)):
            raise Fault("The changes made on the host could not be carried back to the sandbox.")


def _failed(checks: Collection[PostCheck], files: Mapping[str, bytes]) -> list[str]:
    failed = []
    for check in checks:
        if (content := files.get(check.path)) is None:
            failed += [f"{check.path} does not exist."] * check.must_exist
        elif len(content) < check.min_size:
            failed.append(f"{check.path} has fewer than {check.min_size} bytes.")
        else:
            lacking = (text for text in check.must_contain if text.encode() not in content)
            failed += [f"{check.path} does not contain {text!r}." for text in lacking]
    return failed
