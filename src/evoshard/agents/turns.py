"""The turns of one rollout: each puts a solver to work, and is recorded."""

import contextlib
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from evoshard.agents.base import Assignment
from evoshard.agents.briefs import brief
from evoshard.agents.job import Deadline, Job, TurnResult
from evoshard.agents.journal import Entry, Journal
from evoshard.agents.place import Place, Ruined
from evoshard.agents.secrets import Secrets
from evoshard.agents.site import BUILDER, SITE, Site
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
    work: Entry
    outcome: NodeOutcome
    detail: str | None

    @property
    def is_agent(self) -> bool:
        """Whether it may have cost money, so that a total without it would be wrong."""
        if isinstance(self.node, GateNode):
            return self.node.evaluator_type == "agent"
        return isinstance(self.node, AgentNode)

    def record(self) -> NodeRun:
        used = self.work.model_dump(
            include={"seconds", "cost_usd", "input_tokens", "output_tokens"}
        )
        return NodeRun(node=self.node.id, outcome=self.outcome, detail=self.detail, **used)


@dataclass
class Turns:
    assignment: Assignment
    solvers: Mapping[str, Solver]
    """By node."""
    deadline: Deadline
    note_paths: Collection[str]
    """Files that pass between nodes, and are never part of the repository."""
    secrets: Secrets
    journal: Journal
    taken: list[Turn] = field(default_factory=list)

    def take(
        self, node: Worker, workspace: Place, notes: Mapping[str, bytes], told: dict[str, str]
    ) -> Turn:
        """Give a node its attempts, and return the last. `told` is more text, by heading."""
        workspace.sandbox.on_wait = self.deadline.excuse
        attempts = node.max_iterations if isinstance(node, AgentNode) else 1
        while True:
            kept = self.journal.place(node.id, workspace.current, notes, told)
            if node.edits_code and not isinstance(workspace, Workspace):
                kept = None  # No patch could bring its work back.
            if kept and (work := Entry.load_if_whole(kept)):
                if work.patch is not None and isinstance(workspace, Workspace):
                    workspace.restore(work.patch)
                self.deadline.catch_up(work.deadline_left)
            else:
                work = self._attempt(node, workspace, notes, told)
                self.journal.keep(work, kept)
            turn = Turn(node, work, work.exit, work.detail)
            if work.exit == "finished" and (failed := _failed(_checks(node), work.files)):
                turn.outcome, turn.detail = "check_failed", " ".join(failed)
            self.taken.append(turn)
            attempts -= 1
            if turn.outcome == "finished" or not attempts or not self.deadline.left:
                return turn
            cause = turn.detail or "It ran out of time."
            told = told | {"Your last attempt fell short": f"{cause}\n\n{work.answer}"}

    def _attempt(
        self, node: Worker, workspace: Place, notes: Mapping[str, bytes], told: dict[str, str]
    ) -> Entry:
        solver, work = self.solvers[node.id], None
        try:
            with _place(workspace, solver.on_host, keep=node.edits_code) as place:
                place.put({path: note for path, note in notes.items() if path in self.note_paths})
                texts = {f"Note: {path}": n.decode(errors="replace") for path, n in notes.items()}
                job, started = self._job(node, place, texts | told), time.monotonic()
                work = self._entry(job, solver.work(job), time.monotonic() - started)
                place.end_turn()
                wanted = [*node.writes, *(check.path for check in _checks(node))]
                files = place.get(wanted)
                place.remove(self.note_paths)
        except Ruined as ruin:
            if work:
                self.taken.append(Turn(node, work, "crashed", str(ruin)))
            raise
        for path in set(node.writes) & set(self.note_paths):
            if work.answer.strip() and files.get(path) in (None, notes.get(path)):
                files[path] = work.answer.encode()
        files = {path: self.secrets.hidden_in_bytes(content) for path, content in files.items()}
        patch = self.secrets.hidden_in_patch(workspace.patch) if node.edits_code else None
        return work.model_copy(update={"files": files, "patch": patch})

    def _entry(self, job: Job, result: TurnResult, seconds: float) -> Entry:
        return Entry(
            exit=result.exit,
            answer=self.secrets.hidden(result.answer),
            detail=result.detail and self.secrets.hidden(result.detail),
            seconds=seconds,
            deadline_left=self.deadline.left,
            cost_usd=job.cost_usd,
            input_tokens=job.input_tokens,
            output_tokens=job.output_tokens,
            messages=tuple(job.messages),
        )

    def _job(self, node: Worker, place: Place, sections: dict[str, str]) -> Job:
        assignment, on_site = self.assignment, isinstance(place, Site)
        if on_site and len(self.solvers) > 1:
            sections["This machine"] = SITE
        if isinstance(node, AgentNode):
            role, template = node.role, node.prompt_template or PROMPTS[node.role]
            if on_site and role == "builder":
                template = node.prompt_template or BUILDER
            if not node.edits_code:
                edits = "Change nothing." if on_site else "Any edit of yours is undone."
                sections["Your part"] = f"Your answer is passed on. {edits}"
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
            secrets=self.secrets,
            notice=assignment.notice,
            on_charge=assignment.charge,
            in_place=on_site,
        )


@contextlib.contextmanager
def _place(workspace: Place, on_host: bool, *, keep: bool) -> Iterator[Place]:
    """Where a turn is taken. Afterwards its changes are in `workspace`, or are undone."""
    if not (on_host and isinstance(workspace, Workspace)):
        yield workspace
        workspace.snapshot() if keep else workspace.revert()
        return
    with workspace.copy_on_host() as copy:
        yield copy
        if keep:
            copy.snapshot()
            if not workspace.apply(copy.patch):
                raise Fault("The changes made on the host could not be carried back.")


def _checks(node: Worker) -> tuple[PostCheck, ...]:
    return node.post_checks if isinstance(node, AgentNode) else ()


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
