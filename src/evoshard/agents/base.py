"""The Agent protocol: it works in a sandbox on a statement, and reports how that ended."""

import asyncio
import functools
import inspect
import traceback
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import wait
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict

from evoshard.agents import mcp
from evoshard.agents.job import AgentResult, Job
from evoshard.agents.snapshot import Code, Keep
from evoshard.errors import EvoshardError, Refused, Stopped, listing
from evoshard.files.stored import Stored, digest
from evoshard.redaction import Secrets
from evoshard.sandboxes.base import Sandbox
from evoshard.suites.base import Instance, Suite
from evoshard.threads import in_background
from evoshard.workflows.roles import GATE_PROMPT, IN_PLACE_BUILDER, PROMPTS
from evoshard.workflows.trace import AgentExit, Message, NodeRun

if TYPE_CHECKING:
    from evoshard.installs.built import Built


class Rollout(Stored):
    """One attempt of an agent. What is not known is None."""

    patch: bytes = b""
    agent_exit: AgentExit = "finished"
    cost_usd: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    agent_seconds: float | None = None
    nodes: tuple[NodeRun, ...] | None = None
    detail: str | None = None
    messages: tuple[Message, ...] = ()


class Identity(BaseModel):
    """What tells one agent from another, when a run is resumed or merged."""

    model_config = ConfigDict(frozen=True)

    name: str
    behaviour: str | None = None
    """A digest of all that shapes its work; None if unknown."""
    facts: dict[str, str] | None = None
    """What else it depends on, by name: versions, files and variables. None if not recorded."""
    answers: dict[str, str] = {}
    """For predictions, a digest of each instance's patch."""


class BarePrompt(Instance):
    """An instance whose statement is the whole prompt: no agent puts the builder's before it."""


class Agent(BaseModel, ABC):
    """A subclass has `run`, and its fields are the settings of an agent file.

    One agent serves many threads. See docs/how-to/extend.md.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    needs_instructions: ClassVar[bool] = False
    """Whether, outside a workflow, it gets the builder's prompt with the issue."""
    not_behaviour: ClassVar[frozenset[str]] = frozenset()
    """Settings that say how to reach it, and may differ between the parts of one run."""
    is_user_code: ClassVar[bool] = True
    """If so, `run` is held to the time limit from outside, and an exception is its own crash."""
    is_workflow: ClassVar[bool] = False

    _name: str | None = None
    """What the user calls it, if not by its label."""
    _type: str | None = None
    """For a user's class, the name that it was loaded by."""
    _code: Code | None = None
    """The user's Python code that it runs."""

    @abstractmethod
    def run(self, job: Job) -> AgentResult | str | None:
        """Work on `job.statement`. Text, or nothing, stands for a turn that finished.

        Raise TransientFault to have the trial retried, or Refused if no trial can work.
        """

    def install(self, sandbox: Sandbox) -> None:
        """Put what it needs into the sandbox, outside the work folder, before its clock starts."""

    def builds(self, kind: type[Sandbox]) -> "tuple[Built, ...]":
        """The installs that its sandbox has to mount. Raises Refused if that kind will not do."""
        return ()

    def check(self) -> list[str]:
        """Before any work: raise Refused, or return what the user should know."""
        return []

    def prediction(self, instance: Instance, repeat: int) -> Rollout | None:
        """Its rollout, if it has that without working in a sandbox."""
        return None

    @property
    def label(self) -> str:
        """Its name in records."""
        return self._type or type(self).__name__

    @property
    def on_host(self) -> bool:
        """Whether it works on a copy of the repository on this machine."""
        return False

    @property
    def is_free(self) -> bool:
        """Whether it is known to call no model."""
        return False

    @property
    def needs_network(self) -> bool:
        """Whether its sandbox does."""
        return False

    @property
    def has_our_variables(self) -> bool:
        return self.on_host or self.is_user_code

    @property
    def secret_names(self) -> tuple[str, ...]:
        """The variables of ours that it is given."""
        return ()

    @property
    def model_agents(self) -> "tuple[Agent, ...]":
        """Itself, or for a workflow the agents that its nodes name as their models."""
        return (self,)

    @property
    def carried_paths(self) -> list[Path]:
        """The user's folders and files that go into its sandbox."""
        return []

    def located(self, folder: Path) -> Self:
        """A copy whose paths are absolute, where they started at `folder`."""
        return self

    def behaviour(self) -> object:
        """All that shapes its work, as JSON values."""
        own = self.model_dump(mode="json", exclude=set(self.not_behaviour), exclude_defaults=True)
        return (
            (own, self._code.digest_of(type(self).__module__)) if self._type and self._code else own
        )

    def versions(self) -> dict[str, str]:
        """Those of its model and its programs, by name. They are part of its identity."""
        return {}

    def unpriced(self) -> str | None:
        """Why its calls could go uncharged, with the remedy. A cap in dollars is then refused."""
        return None

    def facts(self) -> dict[str, str]:
        return self.versions() | (self._code.facts() if self._code else {})

    def check_unchanged(self) -> None:
        """Before each rollout: raise Refused if a file that could not be frozen has been edited."""
        if self._code:
            self._code.check_unchanged()

    def settings(self, keep: Keep | None = None) -> dict[str, Any]:
        """The content of an agent file that gives this agent, from any folder.

        With `keep`, which stores a snapshot, it gives the agent as it is now, whatever is edited.
        """
        own = {"type": self._type or self.model_dump()["type"]}
        own |= self.model_dump(mode="json", exclude_defaults=True)
        return own | (self._code.settings(keep) if self._code else {})

    def frozen(self, keep: Keep | None) -> dict[str, Any] | None:
        """Its settings with its name. None for an agent that has no settings."""
        return {"name": self.identity.name} | self.settings(keep)

    def as_in_format_1(self) -> Self:
        """The agent that the same settings gave when runs were not frozen."""
        return self

    @functools.cached_property
    def definition(self) -> dict[str, Any] | None:
        return self.frozen(None)

    @property
    def source(self) -> str | dict[str, Any]:
        """What another process loads the same agent from: its definition, or an `--agent`."""
        return self.definition or self.identity.name

    @functools.cached_property
    def identity(self) -> Identity:
        # Stored runs know a single agent by the digest of this workflow of one node.
        node = {"_type": "AgentNode", "id": "agent", "role": "builder", "model": ""}
        node |= {"prompt_template": "" if self.needs_instructions else "{issue}"}
        lists: dict[str, list[str]] = {k: [] for k in ("reads", "writes", "tools", "post_checks")}
        whole = {**node, **lists, "blocking": True, "timeout": None, "max_iterations": 1}
        shape = {"start_node": "agent", "nodes": {"agent": whole}, "edges": []}
        own = {"agent": (self.label, self.behaviour())}
        behaviour = digest(shape, [GATE_PROMPT, PROMPTS["builder"]], own)
        return Identity(name=self._name or short_name(self), behaviour=behaviour)

    @functools.cached_property
    def full_identity(self) -> Identity:
        """With its facts, for which its programs may have to be started."""
        return self.identity.model_copy(update={"facts": self.facts() if self.definition else None})

    def redactor(self, *more: str) -> Secrets:
        return Secrets([*self.secret_names, *more], all_in_reach=self.has_our_variables)

    def statement(self, instance: Instance) -> str:
        text = instance.statement + mcp.section(instance.mcp_servers)
        if not self.needs_instructions or isinstance(instance, BarePrompt) or self._has_own_prompt:
            return text
        prompt = PROMPTS["builder"] if instance.collect == "patch" else IN_PLACE_BUILDER
        return f"{prompt}\n\n## Issue\n\n{text}"

    def check_tasks(self, suite: Suite, instances: Sequence[Instance]) -> list[str]:
        """As `check`, and whether it can work on these instances."""
        if silent := [instance.id for instance in instances if not instance.statement.strip()]:
            raise Refused(f"{suite.name} has no statement for {listing(silent)}. Add one.")
        for path in self.carried_paths:
            answers = suite.answer_paths
            if inside := [p for p in answers if p.is_relative_to(path) or path.is_relative_to(p)]:
                raise Refused(
                    f"The agent's files, {path}, hold {listing(sorted(inside), 3)}, which would "
                    "give the answers away. Put the agent in a folder of its own."
                )
        if self.on_host:
            refuse_without_patch(instances, f"{self.label} works on a copy on this machine")
        if self.needs_network and (offline := [i.id for i in instances if not i.agent_is_online]):
            raise Refused(
                f"The agent has network: true, and {listing(offline, 3)} allows it no network. "
                "Leave those tasks out with --ids, or use mini:, which calls its model from here."
            )
        return self.check()

    @property
    def _has_own_prompt(self) -> bool:
        """Whether its files have a prompt, which takes the place of the builder's."""
        return False


def short_name(agent: Agent) -> str:
    label = " ".join(agent.label.split())
    return label if len(label) <= 80 else label[:77] + "..."


def take_turn(agent: Agent, job: Job) -> AgentResult:
    """Call `agent.run`. A user's code runs in a thread, so that its time limit holds."""
    if not agent.is_user_code:
        return _result(agent.run(job))

    def run() -> object:
        result: object = agent.run(job)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    job.log("user", job.statement)
    call = in_background(run)
    while not call.done() and job.deadline.left and not job.sandbox.closed:
        wait([call], min(job.deadline.left, 0.5))
    # A thread cannot be killed, but it can be cut off from the sandbox.
    job.over = True
    if job.sandbox.closed:
        raise Stopped
    if not call.done() or not job.deadline.left:
        return AgentResult("timeout")
    if (error := call.exception()) is None:
        result = _result(call.result())
        job.log("assistant", result.answer)
        return result
    if isinstance(error, EvoshardError):
        raise error
    if agent._code:
        agent._code.check_crash(error)
    job.log("assistant", "".join(traceback.format_exception(error)))
    cause = job.secrets.hidden(f"{type(error).__name__}: {error}")
    return AgentResult("crashed", detail=cause[:500])


def _result(given: object) -> AgentResult:
    if isinstance(given, AgentResult):
        return given
    return AgentResult("finished", given if isinstance(given, str) else "")


def refuse_without_patch(instances: Sequence[Instance], reason: str, remedy: str = "") -> None:
    """For an agent that can deliver only a patch."""
    if ids := [instance.id for instance in instances if instance.collect != "patch"]:
        raise Refused(
            f"{reason}, but {listing(ids, 3)}, like any Harbor task, is judged by the state of its "
            f"one container. {remedy or 'Give an agent that works in it, such as mini: or cmd:.'}"
        )
