"""The settings of a study, from its file and from flags. See docs/reference/evolving.md."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, Strict, model_validator

from evoshard.agents.names import is_file, is_model_file
from evoshard.data import DEMO
from evoshard.errors import Refused, listing
from evoshard.files.settings import plain_keys, read_yaml, validated
from evoshard.files.text import anchored, anchored_text
from evoshard.files.urls import Location
from evoshard.search.proposal import MutationSpace
from evoshard.search.settings import SearchSettings
from evoshard.studies.budget import Budget, caps_from_text
from evoshard.suites.base import MAX_ID_BYTES
from evoshard.suites.ids import ID_FILE_SUFFIXES, read_ids
from evoshard.suites.load import is_path
from evoshard.trial.config import TrialSettings, overlaid
from evoshard.workflows.nodes import Words
from evoshard.workflows.workflow import MAX_NODES

DEMO_STUDY = DEMO.parent / "studies" / "demo.yaml"
DEMOS = {"demo": DEMO_STUDY, "demo-files": DEMO_STUDY.with_name("files.yaml")}
SPLITS = ("training_instances", "holdout_instances")
_RIVALS = {
    "holdout_instances": ("holdout_fraction", "holdout_newest"),
    "holdout_fraction": ("holdout_instances",),
    "holdout_newest": ("holdout_instances",),
}
"""The settings of a study's file that a flag takes the place of."""
_EXAMPLES = {"out": "--out DIR", "budget": "--budget 2000, or budget: {rollouts: 2000}"}
FILE_SETTINGS = (
    "evolve_files",
    "editor",
    "validate_command",
    "max_file_bytes",
    "max_total_bytes",
    "merge",
)
_WORKFLOW_SETTINGS = (
    "models",
    "mutations",
    "mandatory",
    "frozen",
    "max_nodes",
    "designs",
    "proposer",
)

Ids = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=MAX_ID_BYTES)], ...],
    Strict(False),
    Field(min_length=1),
    AfterValidator(lambda ids: tuple(dict.fromkeys(ids))),
]
File = Annotated[Path, Strict(False)]
Text = Annotated[
    str, Field(min_length=1), BeforeValidator(lambda v: str(v) if isinstance(v, Path) else v)
]


class StudyConfig(SearchSettings, TrialSettings):
    """Everything that `evolve` takes. Each field is a key of the study's file."""

    model_config = ConfigDict(serialize_by_alias=True)

    out: Annotated[Location, Strict(False)]
    """The study's folder. If it holds this study, the study resumes."""
    budget: Budget
    """Caps such as `{rollouts: 2000, usd: 500}` or `2000,500usd,8h`. They include the audit."""
    tasks: Text | None = None
    """As for a run. With an evaluator, two lists of instances can take its place."""
    split: str | None = None
    """The split of a hub data set."""
    training_instances: Ids | None = None
    """Ids, or a file of them. By default, all that are not held out."""
    holdout_instances: Ids | None = None
    """The same, for the audit. The two lists may not overlap."""
    holdout_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share to hold out, of the training instances or else of all; 0.4 by default."""
    holdout_newest: bool = False
    """Hold out the newest tasks by their dates, and not a random share."""
    repeats: int = 1
    """Only here to be refused with advice."""
    audit_repeats: int = Field(default=1, ge=1, le=1000)
    """Trials of each side on each holdout task."""
    full_audit: bool = False
    """Run every holdout task, even once the verdict is clear."""
    holdout_each_generation: bool = False
    """Also score each generation's champion on the holdout. Implies `full_audit`."""

    agent: Text | dict[str, Any] | None = None
    """The agent whose `files` evolve. With `seed_workflow`, it runs the nodes that name none."""
    evolve_files: Words = ()
    """What may change in the agent's folder: paths, folders, or patterns with `*` and `**`."""
    editor: Text | dict[str, Any] | None = None
    """Any agent. It edits a copy of the folder, in place of a `reflection_model`."""
    validate_command: Text | None = Field(default=None, alias="validate")
    """Bash, run in a sandbox in a child's folder. If it fails, the child is rejected unrun."""
    max_file_bytes: int = Field(default=100_000, ge=1, le=10_000_000)
    """The largest that an evolvable file may be."""
    max_total_bytes: int = Field(default=500_000, ge=1, le=10_000_000)
    """The largest that all evolvable files may be together."""
    merge: bool = True
    """Whether to merge the files of two lineages that win on different tasks."""

    seed_workflow: File | None = None
    """Where the search starts, and what the champion has to beat; by default `seed`."""
    model: Text | None = None
    """The agent of the nodes that name none."""
    models: Words = ()
    """Models that a mutation may give to a node."""
    mutations: MutationSpace = MutationSpace()
    """What mutations of a workflow may choose from."""
    mandatory: Words = ()
    """Roles, or node types such as `GateNode`, that every candidate has."""
    frozen: Words = ()
    """Ids of seed nodes that keep every field. The edges around them may change."""
    max_nodes: int = Field(default=30, ge=1, le=MAX_NODES)
    """In a candidate, forks and joins included."""
    reflection_model: Text | dict[str, Any] | None = None
    """Proposes edits from failures: a litellm name, or a mapping with `model`, `api_base`,
    `api_key_env`, `parameters` and `prices`."""

    evaluator: Text | None = None
    """`module:function` that scores a trial, in place of run and score."""
    proposer: Text | None = None
    """`module:function` that returns a `Proposer` of your own."""
    folder: File = Path()
    """Where the modules that the study names are looked for. A file's own, by default."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        training, holdout = self.training, self.holdout
        if shared := sorted(set(training) & set(holdout)):
            raise ValueError(
                f"training_instances and holdout_instances overlap in {listing(shared)}, so the "
                "audit would prove nothing. Keep each id in one of them."
            )
        if holdout and self.holdout_fraction:
            raise ValueError("holdout_instances and holdout_fraction are both set. Keep one.")
        if holdout and self.holdout_newest:
            raise ValueError("holdout_instances and holdout_newest are both set. Keep one.")
        if not self.tasks and not (
            self.evaluator and training and (holdout or self.holdout_fraction)
        ):
            raise ValueError("tasks is missing. Add it, or give --tasks.")
        if self.repeats != 1:
            raise ValueError("the search decides what it repeats. Use audit_repeats, not repeats.")
        if self.scheduler and self.evaluator:
            raise ValueError("an evaluator runs on this machine, not on a scheduler. Keep one.")
        if self.models and self.mutations.models:
            raise ValueError("models is also set under mutations. Keep one.")
        return self

    @model_validator(mode="after")
    def _has_no_idle_setting(self) -> Self:
        if not self.agent and (idle := self._changed(FILE_SETTINGS)):
            raise ValueError(f"{idle} is for a study of an agent's files. Add agent.")
        if not self.evolves_workflow and (idle := self._changed(_WORKFLOW_SETTINGS)):
            raise ValueError(f"{idle} is for workflows. Remove it, or add seed_workflow.")
        if self.objective == "better" and self._changed(["margin"]):
            raise ValueError("margin is for objective: cheaper. Add that, or remove margin.")
        if self.objective == "cheaper" and self.target_score:
            raise ValueError("target_score is for objective: better. Remove it.")
        return self

    @model_validator(mode="after")
    def _can_evolve_files(self) -> Self:
        if not self.agent:
            return self
        if not self.evolve_files:
            raise ValueError("evolve_files is missing. List what may change, like [AGENTS.md].")
        if not (self.editor or self.reflection_model):
            raise ValueError("nothing proposes edits. Add an editor or a reflection_model.")
        if self.editor and self.reflection_model and not self.evolves_workflow:
            raise ValueError("editor and reflection_model are both set. Keep one.")
        if self.model:
            raise ValueError("model and agent both name the agent. Keep agent.")
        return self

    def _changed(self, names: Iterable[str]) -> str:
        fields = type(self).model_fields
        given = (name for name in names if getattr(self, name) != fields[name].default)
        return listing(fields[name].alias or name for name in given)

    @property
    def training(self) -> tuple[str, ...]:
        """Like `holdout`, it is whole only after `splits.with_splits`."""
        return self.training_instances or ()

    @property
    def holdout(self) -> tuple[str, ...]:
        return self.holdout_instances or ()

    @property
    def audit_rollouts(self) -> int:
        """Of a whole audit: both sides, on every holdout task."""
        return 2 * len(self.holdout) * self.audit_repeats

    @property
    def evolves_workflow(self) -> bool:
        return not self.agent or bool(self.seed_workflow)

    @property
    def space(self) -> MutationSpace:
        return self.mutations.model_copy(update={"models": self.models or self.mutations.models})


def default_study(flags: Mapping[str, Any]) -> Path | None:
    """The demo, unless the flags bring tasks, a seed or an evaluator of their own."""
    has_own_parts = any(flags.get(name) for name in ("seed_workflow", "agent", "evaluator"))
    has_own_tasks = str(flags.get("tasks") or "demo").lower() != "demo"
    return None if has_own_parts or has_own_tasks else DEMO_STUDY


def load_study(base: StudyConfig | Path | None, flags: Mapping[str, Any]) -> StudyConfig:
    """Lay flags that are not None over a study.

    Paths in a file start at the file. A cap given as a flag joins the study's other caps.
    """
    given = {name: value for name, value in flags.items() if value is not None}
    if isinstance(base, Path) and not os.path.isfile(base):  # noqa: PTH113
        base = DEMOS.get(str(base), base)
    place = str(base) if isinstance(base, Path) else ""
    values: dict[str, Any] = {}
    if isinstance(base, Path):
        written = plain_keys(read_yaml(base), place)
        written = {"folder": "."} | {k: v for k, v in written.items() if v is not None}
        values = _spelled_out(written, base.parent, place)
    elif base:
        values = base.model_dump(exclude_none=True)
    given = _spelled_out(given, Path(), "")
    if isinstance(values.get("budget"), dict) and isinstance(given.get("budget"), dict):
        given["budget"] = values["budget"] | given["budget"]
    replaced = {each for name, rivals in _RIVALS.items() if given.get(name) for each in rivals}
    values = {name: value for name, value in values.items() if name not in replaced}
    values = overlaid(values, given)
    try:
        return validated(StudyConfig, values, "", strict=False)
    except Refused as refusal:
        problems = []
        for each in refusal.problems:
            name = re.split(r"\W", each)[0]
            if name in _EXAMPLES and name not in values:
                problems.append(f"{name} is missing. Give it like {_EXAMPLES[name]}.")
            else:
                # What a flag got wrong is not to be looked for in the file.
                problems.append(each if not place or name in given else f"{place}: {each}")
        raise Refused(*problems) from None


def _spelled_out(values: dict[str, Any], folder: Path, place: str) -> dict[str, Any]:
    """Start relative paths at `folder`, and expand the short forms of budgets and lists of ids."""
    values = dict(values)
    is_a_path = {
        "tasks": lambda text: is_path(text, folder),
        "model": is_model_file,
        **dict.fromkeys(("agent", "editor"), lambda text: is_model_file(text) or is_file(text)),
        **dict.fromkeys(("out", "seed_workflow", "folder"), bool),
    }
    for name, test in is_a_path.items():
        if isinstance(value := values.get(name), str | Path) and test(str(value)):
            values[name] = anchored_text(folder, str(value))
    for name in SPLITS:
        if isinstance(value := values.get(name), str | Path):
            values[name] = _ids(value, folder)
    budget = values.get("budget")
    if isinstance(budget, Budget):
        values["budget"] = budget.caps
    elif isinstance(budget, str | int):
        try:
            values["budget"] = caps_from_text(str(budget))
        except ValueError as error:
            raise Refused(f"{place}{': ' if place else ''}budget: {error}") from None
    return values


def _ids(given: str | Path, folder: Path) -> list[str]:
    """A file of ids, or the ids themselves with commas between."""
    path = anchored(folder, given)
    is_named_like_a_file = "," not in str(given) and path.suffix.lower() in ID_FILE_SUFFIXES
    # Path.is_file raises on a long name.
    if isinstance(given, Path) or is_named_like_a_file or os.path.isfile(path):  # noqa: PTH113
        return read_ids(path)
    return re.findall(r"[^\s,]+", given)
