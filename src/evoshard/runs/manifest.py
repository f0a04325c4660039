"""`run.json`: what was measured, and under which conditions."""

import functools
import importlib.metadata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from pydantic import Field, model_validator

from evoshard.agents.base import Identity
from evoshard.errors import listing
from evoshard.files.stored import Stored
from evoshard.runs.plan import Plan, Shard
from evoshard.suites.base import Source
from evoshard.trial.config import Conditions
from evoshard.trial.records import Record, Trial


class Manifest(Stored):
    """The run's identity never changes: `source`, `agent`, `conditions` and `harness`.

    Its extent is `plan` and `repeats`. An import leaves None what its report does not tell.
    """

    kind: Literal["run", "import", "merge"]
    evoshard_version: str = Field(
        default_factory=functools.partial(importlib.metadata.version, "evoshard")
    )
    source: Source
    agent: Identity | None = None
    conditions: Conditions | None = None
    harness: str | None = None
    unchecked: tuple[str, ...] = ()
    settings: dict[str, Any] = Field(default_factory=dict)
    """The rest of a run's configuration, for `retry`. Paths start at the run's folder."""
    plan: Plan
    repeats: int = 1
    grown: bool = False
    """Whether tasks were added later, so that the plan is not the one that `shard` would give."""
    sample_of: int | None = None
    """With `--sample`, the number of tasks that it was drawn from."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, values: Any) -> Any:
        """Format 1 kept the repeats among the conditions, or for an import under another name."""
        if not isinstance(values, dict) or "imported_repeats" not in values:
            return values
        conditions = dict(given) if isinstance(given := values.get("conditions"), dict) else {}
        repeats = conditions.pop("repeats", values["imported_repeats"])
        return values | {
            "repeats": repeats,
            "conditions": conditions | {"limits_given": ()} if conditions else None,
        }

    def trials(self, shard: Shard) -> list[Trial]:
        return [Trial(each, repeat) for each in shard.ids for repeat in range(self.repeats)]

    def outdates(self, record: Record) -> bool:
        """Whether its patch timed out at a limit that has been raised since."""
        if record.status != "timeout" or record.patch is None or not self.conditions:
            return False
        return record.test_seconds is not None and record.test_seconds < self.conditions.timeout


class Fact(NamedTuple):
    key: object
    """What is compared."""
    shown: str


def facts(manifest: Manifest) -> dict[str, Fact]:
    """All that is known and has to agree among the parts of one measurement."""
    return identity(manifest) | {"--repeats": Fact(manifest.repeats, str(manifest.repeats))}


def identity(manifest: Manifest) -> dict[str, Fact]:
    """What is measured, and how, as far as that is known. By the label that messages use."""
    source, agent = manifest.source, manifest.agent
    known = {"data source": Fact(source.digest, f"{source.name} (content {source.digest[:10]})")}
    if source.split:
        known["split"] = Fact(source.split, source.split)
    if source.revision:
        known["revision"] = Fact(source.revision, source.revision[:12])
    if agent:
        # The official harness spells `org/model` as `org__model` in the names of its folders.
        known["agent"] = Fact(agent.name.replace("/", "__"), agent.name)
        if agent.behaviour:
            known["agent configuration"] = Fact(agent.behaviour, agent.behaviour[:12])
        known |= {f"agent's {name}": Fact(v, v) for name, v in (agent.facts or {}).items()}
    if manifest.harness:
        known["harness version"] = Fact(manifest.harness, manifest.harness)
    for name, value in manifest.conditions or ():
        if name == "limits_given":
            label, shown = "whether the default limits cap a task's own", listing(value) or "no"
        else:
            label = f"--{name.replace('_', '-')}"
            shown = f"{value:g}" if isinstance(value, float) else str(value).lower()
        known[label] = Fact(value, shown)
    return known


def is_detail(agent_fact: str) -> bool:
    """Whether it is one of an agent's many packages and files, and not its model or a setting."""
    return agent_fact.startswith(("conda:", "pip:", "npm:", "package ", "file "))


def unknowns(manifests: Iterable[Manifest]) -> list[str]:
    """What cannot be compared among these, because one of them does not record it."""
    witnesses = {
        "agent": "agent",
        "configuration": "--timeout",
        "harness version": "harness version",
        "image digests": "harness version",
    }
    known = [facts(manifest) for manifest in manifests]
    return [name for name, fact in witnesses.items() if any(fact not in each for each in known)]


def differences(
    manifests: Mapping[str, Manifest], of: Callable[[Manifest], dict[str, Fact]] = facts
) -> Iterator[str]:
    """Describe each way in which the named manifests disagree."""
    holders: defaultdict[str, dict[object, tuple[str, list[str]]]] = defaultdict(dict)
    for name, manifest in manifests.items():
        for label, fact in of(manifest).items():
            holders[label].setdefault(fact.key, (fact.shown, []))[1].append(name)
    other_agent = len(holders["agent"]) > 1
    for label in [label for label in holders if label.startswith("agent's")]:
        for name, manifest in manifests.items():
            if manifest.agent and manifest.agent.facts is not None and label not in of(manifest):
                holders[label].setdefault(None, ("none", []))[1].append(name)
    for label, sides in holders.items():
        if len(sides) > 1 and not (other_agent and label.startswith(("agent ", "agent's"))):
            told = (f"{shown} in {listing(names, 3)}" for shown, names in sides.values())
            yield f"{label} differs: {'; '.join(told)}."

    answers: dict[str, tuple[str, str]] = {}
    for name, manifest in manifests.items():
        changed = defaultdict(list)
        for instance_id, answer in manifest.agent.answers.items() if manifest.agent else ():
            first_answer, first_name = answers.setdefault(instance_id, (answer, name))
            if answer != first_answer and not other_agent:
                changed[first_name].append(instance_id)
        for first_name, ids in changed.items():
            yield f"predictions differ between {first_name} and {name} for {listing(ids)}."
