"""What makes two commands the same study."""

from collections.abc import Iterator, Mapping
from typing import Any

from evoshard.errors import Refused, listing
from evoshard.studies.config import FILE_SETTINGS, SPLITS, StudyConfig
from evoshard.studies.folder import StudyFolder
from evoshard.studies.models import StudyManifest
from evoshard.suites.base import Source
from evoshard.trial.config import TrialSettings

# Paths may change, since what they hold is compared. Trial settings count only if trials run.
_NOT_COMPARED = {
    *("out", "folder", "budget", "model", "agent", "repeats", "holdout_newest"),
    *TrialSettings.model_fields,
}
# They are stored only if set, so that a study which began before them stays the same study.
_IF_SET = {*FILE_SETTINGS, "objective", "margin"}
FORMER_VALUES = {"full_audit": True, "prune": False}
"""A study that began before one of these settings ends as it was planned."""
_DIGESTS = {
    "tasks": "the tasks differ.",
    "seed_workflow": "the seed workflow differs.",
    "agents": "the agents behind the seed's nodes, `model` or `models` differ.",
    "agent": "the agent or its files differ.",
    "editor": "the editor differs.",
}


def manifest_of(
    config: StudyConfig, inputs: Mapping[str, Any], source: Source | None
) -> StudyManifest:
    settings = config.model_dump(mode="json", exclude=_NOT_COMPARED | _IF_SET)
    settings |= config.model_dump(mode="json", include=_IF_SET, exclude_defaults=True)
    return StudyManifest(budget=config.budget, settings=settings | dict(inputs), source=source)


def check_resume(folder: StudyFolder, wanted: StudyManifest) -> None:
    """A budget may be raised, but not once the search is over: that would audit twice."""
    stored = folder.manifest()
    (stored.settings.get("conditions") or {}).pop("repeats", None)  # Format 1 had it, always as 1.
    settings = dict(wanted.settings)
    if "agent" in settings and not folder.result() and not _has_edited_child(folder):
        # So that an editor which does not work can be replaced.
        settings |= {key: stored.settings.get(key) for key in ("editor", "reflection_model")}
    found = list(_differences(stored.settings, settings))
    if stored.budget != wanted.budget:
        change = f"budget differs: it was {stored.budget.caps}, and is {wanted.budget.caps}."
        state = folder.state()
        if (state and state.stop_reason) or folder.result():
            found.append(f"{change} The search is over, and its holdout serves only one audit.")
        elif not wanted.budget.allows_all_of(stored.budget) and state and state.ledger.rollouts:
            found.append(f"{change} It may only be raised.")
    if found:
        raise Refused(
            *found,
            f"{folder.path} holds another study. Resume with its settings, or use another --out.",
        )


def _has_edited_child(folder: StudyFolder) -> bool:
    individuals = state.search.individuals if (state := folder.state()) else []
    return any(each.files != individuals[0].files for each in individuals)


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in dict.fromkeys([*old, *new]):
        before, now, name = old.get(key), new.get(key), prefix + key
        if before == now:
            continue
        if name in _DIGESTS:
            yield _DIGESTS[name]
        elif name in SPLITS:
            changed = sorted(set(before or ()) ^ set(now or ()))
            yield f"{name} differs: only one of the two has {listing(changed, 3)}."
        elif isinstance(before, dict) and isinstance(now, dict):
            yield from _differences(before, now, f"{name}.")
        else:
            yield f"{name} differs: it was {before!r:.100}, and is {now!r:.100}."
