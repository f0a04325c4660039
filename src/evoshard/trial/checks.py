"""Whether the settings, the sandbox and the tasks go together, checked before any work."""

from collections import defaultdict
from collections.abc import Sequence
from typing import get_args

from evoshard.errors import Refused, counted, listing
from evoshard.sandboxes.base import Sandbox
from evoshard.suites.base import Instance, Suite
from evoshard.trial.config import OWN_LIMITS, Limit, TrialSettings

_DEFAULTS = {name: field.default for name, field in TrialSettings.model_fields.items()}


def remarks(config: TrialSettings, suite: Suite, instances: Sequence[Instance]) -> list[str]:
    """What the user should know. Tasks with the same remark share a line."""
    holders = defaultdict(list)
    for instance in instances:
        own_remarks = list(suite.remarks(instance))
        for setting in get_args(Limit):
            flag, given = f"--{setting.replace('_', '-')}", getattr(config, setting)
            own = getattr(instance, OWN_LIMITS[setting])
            if not config.sets(setting) and own and own > given:
                own_remarks.append(f"its own limit holds, which is above the default {flag}.")
            elif config.sets(setting) and own and own < given:
                own_remarks.append(f"its own limit holds, which is below this {flag}.")
        if config.rescore_timeouts and instance.in_place:
            own_remarks.append("a timeout cannot be scored again, since its container is gone.")
        for remark in own_remarks:
            holders[remark].append(instance.id)
    return [f"{listing(ids, 3)}: {remark}" for remark, ids in holders.items()]


def refuse_obstacles(
    config: TrialSettings, kind: type[Sandbox], suite: Suite, instances: Sequence[Instance]
) -> None:
    """Raise Refused for tasks or settings that this kind of sandbox cannot serve."""
    blocked = defaultdict(list)
    for instance in instances:
        if obstacle := suite.obstacle(instance, kind):
            blocked[obstacle].append(instance.id)
    problems = [
        f"{suite.name}: {counted(len(ids), 'task')} cannot be scored ({listing(ids, 3)}): {why}"
        for why, ids in blocked.items()
    ]
    if not kind.runs_images:
        problems += [
            f"--{'no-' * (name == 'network')}{name.replace('_', '-')} is for containers, and this "
            "run is local. Leave it out, or use --sandbox docker."
            for name in ("cpus", "memory", "network", "image", "disk_budget")
            if getattr(config, name) != _DEFAULTS[name]
        ]
    if problems:
        raise Refused(*problems)
