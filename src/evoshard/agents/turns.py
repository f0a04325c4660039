"""The turns of a workflow's nodes, kept in a journal so that a retry need not repeat them."""

import contextlib
import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from evoshard.agents.base import Agent, take_turn
from evoshard.agents.briefs import brief
from evoshard.agents.job import AgentResult, Deadline, Job
from evoshard.agents.workspace import BrokenWorkspace, GitWorkspace, Workspace
from evoshard.files.stored import Stored, digest
from evoshard.store.files import File
from evoshard.workflows.canonical import prompt_of
from evoshard.workflows.nodes import AgentNode, FnNode, GateNode, PostCheck
from evoshard.workflows.roles import GATE_ANSWERS, IN_PLACE, IN_PLACE_BUILDER, PROMPTS
from evoshard.workflows.trace import AgentExit, Message, NodeOutcome, NodeRun

WorkNode = AgentNode | FnNode | GateNode


class TurnResult(Stored):
    """All that a turn leaves, but for what it changed outside the repository."""

    exit: AgentExit
    answer: str
    detail: str | None
    seconds: float
    deadline_left: float
    """Of the whole rollout, when the turn ended."""
    cost_usd: float | None
    input_tokens: int | None
    output_tokens: int | None
    messages: tuple[Message, ...]
    files: dict[str, bytes] = {}  # noqa: RUF012
    """Those of its `writes` and of its post checks that exist."""
    patch: bytes | None = None
    """For a node that edits, all changes to the repository so far."""

    def converted(self, change: Callable[[bytes], bytes]) -> "TurnResult":
        """With a change to all that later nodes read, which is stored with its keys sealed."""
        changed = {
            "answer": change(self.answer.encode()).decode(errors="replace"),
            "files": {path: change(content) for path, content in self.files.items()},
            "patch": self.patch and change(self.patch),
        }
        return self.model_copy(update=changed)


@dataclass
class Turn:
    node: WorkNode
    work: TurnResult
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


class Turns:
    """Those of one rollout. `job` is the whole workflow's, and `agents` are by node."""

    def __init__(self, job: Job, agents: Mapping[str, Agent], written: Collection[str]) -> None:
        assert job.workspace
        self.job, self.agents, self.deadline, self.secrets = job, agents, job.deadline, job.secrets
        self.taken: list[Turn] = []
        self._seen: Counter[str] = Counter()
        """How many turns there have been, by node and by journal key."""
        parents = {str(folder) for path in written for folder in PurePosixPath(path).parents}
        # What the repository has already is code, even if a node says that it writes it.
        existing = job.workspace.existing(sorted({*written, *parents}))
        self.note_paths = sorted(set(written) - existing)
        """Files that pass between nodes, and are never part of the repository."""
        self._note_folders = sorted(parents - existing, reverse=True) if job.in_place else []
        """Made for notes, where the tests might see them."""

    def take(
        self, node: WorkNode, workspace: Workspace, notes: Mapping[str, bytes], told: dict[str, str]
    ) -> Turn:
        """Give a node its attempts, and return the last. `told` is more text, by heading."""
        workspace.sandbox.on_wait = self.deadline.excuse
        attempts = node.max_iterations if isinstance(node, AgentNode) else 1
        while True:
            self._seen[node.id] += 1
            kept = self._journal_file(node.id, workspace.current, notes, told)
            if node.edits_code and not isinstance(workspace, GitWorkspace):
                kept = None  # No patch could bring its work back.
            with self.deadline.paused():
                stored = kept.find(TurnResult) if kept else None
            if stored:
                work = stored.converted(self.secrets.unsealed)
                if work.patch is not None and isinstance(workspace, GitWorkspace):
                    workspace.restore(work.patch)
                self.deadline.catch_up(work.deadline_left)
            else:
                work = self._attempt(node, workspace, notes, told)
                if kept:
                    with contextlib.suppress(OSError):  # It is in memory while the rollout lasts.
                        kept.save(work.converted(self.secrets.sealed))
            turn = Turn(node, work, work.exit, work.detail)
            if work.exit == "finished" and (failed := _failed(_checks(node), work.files)):
                turn.outcome, turn.detail = "check_failed", " ".join(failed)
            self.taken.append(turn)
            attempts -= 1
            if turn.outcome == "finished" or not attempts or not self.deadline.left:
                return turn
            cause = turn.detail or "It ran out of time."
            told = told | {"Your last attempt fell short": f"{cause}\n\n{work.answer}"}

    def _journal_file(self, *given: object) -> File | None:
        """Where the turn that is given just this belongs. A like turn later is another."""
        key = digest(*given)[:24]
        self._seen[key] += 1
        folder = self.job.journal
        return folder / f"{key}-{self._seen[key]}.json" if folder and len(self.agents) > 1 else None

    def _attempt(
        self, node: WorkNode, workspace: Workspace, notes: Mapping[str, bytes], told: dict[str, str]
    ) -> TurnResult:
        agent, work = self.agents[node.id], None
        try:
            with workspace.turn(on_host=agent.on_host, keep=node.edits_code) as place:
                agent.install(place.sandbox)
                place.put({path: note for path, note in notes.items() if path in self.note_paths})
                texts = {f"Note: {path}": n.decode(errors="replace") for path, n in notes.items()}
                job, started = self._job(node, place, texts | told), time.monotonic()
                work = self._result(job, take_turn(agent, job), time.monotonic() - started)
                place.end_processes()
                wanted = [*node.writes, *(check.path for check in _checks(node))]
                files = place.get(wanted)
                place.remove(self.note_paths, self._note_folders)
        except BrokenWorkspace as ruin:
            if work:
                self.taken.append(Turn(node, work, "crashed", str(ruin)))
            raise
        for path in set(node.writes) & set(self.note_paths):
            if work.answer.strip() and files.get(path) in (None, notes.get(path)):
                files[path] = work.answer.encode()
        patch = workspace.patch if node.edits_code else None
        return work.model_copy(update={"files": files, "patch": patch})

    def _result(self, job: Job, result: AgentResult, seconds: float) -> TurnResult:
        return TurnResult(
            exit=result.exit,
            answer=result.answer.encode(errors="replace").decode(),
            detail=result.detail and self.secrets.hidden(result.detail),
            seconds=seconds,
            deadline_left=self.deadline.left,
            cost_usd=job.cost_usd,
            input_tokens=job.input_tokens,
            output_tokens=job.output_tokens,
            messages=tuple(job.messages),
        )

    def _job(self, node: WorkNode, place: Workspace, sections: dict[str, str]) -> Job:
        in_place = self.job.in_place
        if in_place and len(self.agents) > 1:
            sections["This machine"] = IN_PLACE
        if isinstance(node, AgentNode):
            role, template = node.role, prompt_of(node)
            if in_place and role == "builder":
                template = node.prompt_template or IN_PLACE_BUILDER
            if not node.edits_code:
                edits = "Change nothing." if in_place else "Any edit of yours is undone."
                sections["Your part"] = f"Your answer is passed on. {edits}"
        elif isinstance(node, FnNode):
            role, template = "command", node.notes
        else:
            role, template = "gate", prompt_of(node)
            if node.evaluator_role:
                own = PROMPTS.get(node.evaluator_role, f"You are the {node.evaluator_role}.")
                template = f"{own}\n\n{template}"
            sections["Your answer"] = GATE_ANSWERS
        # A node's next turn may ask the same, and must not get this one's answers.
        calls = f"calls-{digest(node.id)[:12]}-{self._seen[node.id]}"
        return dataclasses.replace(
            self.job,
            statement=brief(template, self.job.statement, place.path, sections),
            role=role,
            tools=node.tools if isinstance(node, AgentNode) else (),
            max_steps=node.max_steps if isinstance(node, AgentNode) else None,
            node=node.id,
            sandbox=place.sandbox,
            deadline=Deadline(node.timeout, self.deadline),
            messages=[],
            workspace=None,
            journal=self.job.journal and self.job.journal / calls,
        )


def _checks(node: WorkNode) -> tuple[PostCheck, ...]:
    return node.post_checks if isinstance(node, AgentNode) else ()


def _failed(checks: Collection[PostCheck], files: Mapping[str, bytes]) -> list[str]:
    failed = []
    for check in checks:
        if (content := files.get(check.path)) is None:
            if check.must_exist:
                failed.append(f"{check.path} does not exist.")
        elif len(content) < check.min_size:
            failed.append(f"{check.path} has fewer than {check.min_size} bytes.")
        else:
            lacking = (text for text in check.must_contain if text.encode() not in content)
            failed += [f"{check.path} does not contain {text!r}." for text in lacking]
    return failed
