"""The five kinds of node. See docs/reference/workflows.md for what each field does."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    PlainSerializer,
    SerializerFunctionWrapHandler,
    Strict,
    Tag,
    model_serializer,
    model_validator,
)

from evoshard.files.settings import StrictModel
from evoshard.workflows.roles import EDITING_ROLES


def _inside_work_folder(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or not path.parts or {"..", ".git"} & set(path.parts):
        raise ValueError(f"{text!r:.80} is not a file in the work folder. Write it like a/b.md.")
    if not text.isprintable():
        raise ValueError(f"{text!r:.80} has a control character. Remove it.")
    return text


Id = Annotated[str, Field(pattern=r"^[\w][\w.:-]*$", max_length=100)]
Bash = Annotated[str, Field(pattern=r"^[^\x00]*$")]
NotePath = Annotated[str, Field(max_length=255), AfterValidator(_inside_work_folder)]
# Containers take a list, one bare word or nothing; what they hold stays strict.
LISTED = BeforeValidator(lambda v: (v,) if isinstance(v, str) else () if v is None else v)
Ids = Annotated[tuple[Id, ...], Strict(False), LISTED]
Words = Annotated[tuple[str, ...], Strict(False), LISTED]
Notes = Annotated[
    tuple[NotePath, ...],
    Strict(False),
    LISTED,
    AfterValidator(lambda paths: tuple(sorted(set(paths)))),
]
Seconds = Annotated[
    float,
    Field(gt=0, le=7 * 24 * 3600),
    PlainSerializer(lambda seconds: int(seconds) if seconds == int(seconds) else seconds),
]


class Part(StrictModel):
    """A part of a workflow."""

    own_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that remote-factory lacks. They are written only when set, so that it can read us."""

    def changed(self, **fields: object) -> Self:
        """A copy with other values, which are checked."""
        return self.model_validate(dict(self) | fields)

    @model_serializer(mode="wrap")
    def _written(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = type(self).model_fields
        unset = [name for name in self.own_fields if getattr(self, name) == fields[name].default]
        kind = {"_type": type(self).__name__} if isinstance(self, BaseNode) else {}
        return kind | {name: value for name, value in write(self).items() if name not in unset}


class BaseNode(Part):
    id: Id
    """By default its key under `nodes`."""
    reads: Notes = ()
    """Notes that the node is given, as files and in its prompt."""
    writes: Notes = ()
    """Notes that it leaves. One that it does not write itself is filled with its answer."""
    blocking: bool = True
    """If false, the workflow goes on, and only a reader of the node's notes waits for it."""

    @property
    def edits_code(self) -> bool:
        """Whether its changes to the repository are kept."""
        return False

    @model_validator(mode="before")
    @classmethod
    def _without_type(cls, values: object) -> object:
        if isinstance(values, Mapping):
            return {name: value for name, value in values.items() if name != "_type"}
        return values


class PostCheck(Part):
    """What has to be true of a file after an agent's attempt."""

    path: NotePath
    """The file, from the work folder."""
    must_exist: bool = True
    """Whether it has to be there."""
    min_size: int = Field(default=0, ge=0)
    """Its least size."""
    must_contain: Words = ()
    """Texts that it has to hold."""


class AgentNode(BaseNode):
    own_fields = ("max_steps", "edits")

    role: str = Field(min_length=1)
    """Gives the default prompt. A role that evoshard does not know needs a `prompt_template`."""
    model: str = ""
    """A key of the workflow's `models`, an agent's short form or a litellm model."""
    prompt_template: str = ""
    """Replaces the role's prompt. The issue follows it, or stands at `{issue}`."""
    tools: Words = ()
    """Claude Code's tools, or `$EVOSHARD_TOOLS`. mini and Codex are only asked to keep to them."""
    timeout: Seconds | None = None
    """Seconds for one attempt."""
    max_iterations: int = Field(default=1, ge=1, le=100)
    """Attempts, until one finishes and passes the post checks."""
    post_checks: Annotated[tuple[PostCheck, ...], Strict(False), LISTED] = ()
    """Files to check after an attempt."""
    max_steps: int | None = Field(default=None, ge=1)
    """Model calls in one attempt."""
    edits: bool | None = None
    """Whether its changes are kept. By default only those of builder and refiner are."""

    @property
    def edits_code(self) -> bool:
        return self.role in EDITING_ROLES if self.edits is None else self.edits


class FnNode(BaseNode):
    own_fields = ("timeout", "edits")

    command: Bash = ""
    """Bash, run in the sandbox."""
    callable_name: str | None = None
    """`module:function`, in place of a command."""
    notes: str = ""
    """Heads the statement that the command or function is given."""
    timeout: Seconds | None = None
    """Seconds for the turn."""
    edits: bool | None = None
    """By default a blocking node's changes are kept."""

    @property
    def edits_code(self) -> bool:
        return self.blocking if self.edits is None else self.edits


class GateNode(BaseNode):
    own_fields = ("model", "timeout", "max_reloops")

    evaluator_type: Literal["agent", "fn", "user"] = "agent"
    """Whether a model judges or a command. `user` is refused."""
    evaluator_role: str | None = None
    """The role whose prompt goes before `gate_prompt`."""
    evaluator_command: Bash | None = None
    """For `fn`. A failure means reloop, with its output as feedback, unless it prints `HALT:`."""
    gate_prompt: str = ""
    """What the model is to judge. If it gives no answer, the work proceeds."""
    model: str = ""
    """As for an AgentNode."""
    timeout: Seconds | None = None
    """Seconds for the turn."""
    max_reloops: int = Field(default=3, ge=1, le=20)
    """One more counts as halt, and `agent_exit` is `limit`."""


class ForkNode(BaseNode):
    targets: Ids
    """The first node of each branch."""


class JoinNode(BaseNode):
    own_fields = ("strategy", "check_command")

    sources: Ids
    """The last node of each branch."""
    strategy: Literal["combine", "pick"] = "combine"
    """Keep the edits of every branch that fits with those before it, or of the first alone."""
    check_command: Bash = ""
    """Branches in which it fails are passed over, unless it fails in all."""


NODE_TYPES = (AgentNode, FnNode, GateNode, ForkNode, JoinNode)


def _type_of(node: object) -> object:
    # As in remote-factory, a node with no type is a command.
    return node.get("_type", "FnNode") if isinstance(node, Mapping) else type(node).__name__


Node = Annotated[
    Annotated[AgentNode, Tag("AgentNode")]
    | Annotated[FnNode, Tag("FnNode")]
    | Annotated[GateNode, Tag("GateNode")]
    | Annotated[ForkNode, Tag("ForkNode")]
    | Annotated[JoinNode, Tag("JoinNode")],
    Discriminator(_type_of),
]
