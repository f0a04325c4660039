"""Whether each task can tell a fix from none."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from evoshard.errors import counted, listing
from evoshard.notebook import short_table
from evoshard.progress import listener
from evoshard.runs.config import RunConfig, load_config
from evoshard.runs.folder import RunFolder
from evoshard.runs.opening import open_run
from evoshard.runs.plan import Shard
from evoshard.scoring.scorer import VerdictCache, task_key
from evoshard.store.files import File
from evoshard.store.layout import shard_name
from evoshard.suites.ids import chosen
from evoshard.suites.load import load_suite
from evoshard.trial.records import Record


class Finding(BaseModel):
    instance_id: str
    verdict: Literal["broken", "flaky", "no_gold", "error"]
    """`error` is a fault of ours or of the machine, which kept the task from being checked."""
    reason: str


class CheckResult(BaseModel):
    """What `check` found: the tasks that are broken, flaky or could not be checked."""

    total: int
    repeats: int
    findings: list[Finding]
    """One for each task that is not known to be sound."""

    def _repr_html_(self) -> str:
        sound = f"{self.total - len(self.findings):,} of {counted(self.total, 'task')} sound"
        return short_table([each.model_dump() for each in self.findings], sound)


def plan_check(settings: Mapping[str, Any], out: Path) -> list[RunConfig]:
    """The runs that a check is made of: no-op, and gold where there is one. Opens their folders."""
    # A verdict from the cache would agree with itself, however flaky the task.
    cache = (settings.get("repeats") or 1) == 1
    noop = load_config(
        None, {**settings, "agent": "noop", "out": out / "noop", "cache": cache, "max_streak": 0}
    )
    run = open_run(noop)
    for notice in run.notices:
        listener().notice(notice)
    suite = run.runtime.suite
    instances = chosen(suite, noop.ids)
    if not (with_gold := tuple(instance.id for instance in instances if instance.has_gold)):
        return [noop]
    File(out, f"{shard_name(0)}.txt").write(Shard(index=0, ids=with_gold).id_list())
    tasks = suite.address if suite.revision else noop.tasks  # Both runs take one hub commit.
    gold = {"agent": "gold", "out": out / "gold", "ids": with_gold, "tasks": tasks}
    return [noop, noop.model_copy(update=gold)]


def read_check(runs: Sequence[RunConfig]) -> CheckResult:
    """Judge each task. The cache is told of those whose outcomes vary, and serves them no more."""
    records: defaultdict[str, defaultdict[str, list[Record]]]
    records = defaultdict(lambda: defaultdict(list))
    for config in runs:
        folder = RunFolder(config.out)
        for record in folder.records(folder.started_shards()):
            records[record.instance_id][config.agent].append(record)
    repeated = (own for task in records.values() for own in task.values())
    if varying := [own for own in repeated if _varies(own)]:
        cache, instances = VerdictCache(), load_suite(runs[-1].tasks, runs[-1].split).instances
        for record in itertools.chain(*varying):
            cache.mark_flaky(task_key(instances[record.instance_id], record.image_digest))
    findings = (_judge(name, each["gold"], each["noop"]) for name, each in sorted(records.items()))
    return CheckResult(
        total=len(records), repeats=runs[0].repeats, findings=list(filter(None, findings))
    )


def _varies(records: list[Record]) -> bool:
    return len({(each.resolved, each.reward) for each in records if each.status != "error"}) > 1


def _judge(name: str, gold: list[Record], noop: list[Record]) -> Finding | None:
    if error := next((each for each in gold + noop if each.status == "error"), None):
        return Finding(instance_id=name, verdict="error", reason=error.detail or "")
    if gold and all(each.tests_ran is False for each in gold):
        reason = f"its tests never ran to their end. {gold[0].detail or ''}".strip()
        return Finding(instance_id=name, verdict="error", reason=reason)
    failures = [each for each in gold if not each.resolved]
    passes = [each for each in noop if each.resolved]
    reasons = []
    in_place = any(each.patch is None for each in noop)
    solution = "solution" if in_place else "gold patch"
    nothing = "doing nothing" if in_place else "a patch with no fix"
    if failures:
        first = failures[0]
        why = listing(first.failed_tests or (), 3) or (first.detail or first.status).rstrip(".")
        reasons.append(f"the {solution} fails{_how_often(failures, gold)} ({why})")
    if passes:
        reasons.append(f"{nothing} passes{_how_often(passes, noop)}")
    if reasons:
        always = (failures and failures == gold) or passes == noop
        verdict: Literal["broken", "flaky"] = "broken" if always else "flaky"
        return Finding(instance_id=name, verdict=verdict, reason=", and ".join(reasons) + ".")
    if not gold:
        reason = f"it has no {solution}, so nothing shows that it can be solved."
        return Finding(instance_id=name, verdict="no_gold", reason=reason)
    return None


def _how_often(some: list[Record], every: list[Record]) -> str:
    return f" {len(some)} of {len(every)} times" if len(every) > 1 else ""
