"""Check all of a run's input, then make its folder or take up the one that is there."""

from pathlib import Path
from typing import Any

from evoshard.agents.base import Agent
from evoshard.agents.load import load_agent, refuse_typed_keys, refuse_unpriced
from evoshard.agents.predictions import Predictions
from evoshard.errors import Refused, listing
from evoshard.files import atomic
from evoshard.files.settings import validated
from evoshard.runs.config import RunConfig, load_config
from evoshard.runs.folder import RunFolder
from evoshard.runs.history import read_history
from evoshard.runs.manifest import Manifest, differences, identity
from evoshard.runs.plan import make_plan
from evoshard.runs.run import Run
from evoshard.scoring.scorer import harness_version
from evoshard.suites.ids import chosen
from evoshard.suites.load import is_path, is_table, load_suite
from evoshard.trial.config import Conditions
from evoshard.trial.runtime import Runtime

_ELSEWHERE = "Use the same settings to resume, or another --out."


def open_run(config: RunConfig, *, retry: bool = False) -> Run:
    """Raises Refused, with nothing written, if the run cannot go ahead.

    With `retry`, the plan is the folder's own, and the shards are those that it was given.
    """
    folder = RunFolder(config.out)
    begun = folder.manifest.source if folder.exists() else None
    suite = load_suite(config.tasks, config.split, resuming=begun)
    if retry:
        plan = folder.manifest.plan
        instances = suite.select(plan.ids, folder.manifest_file)
    else:
        instances = chosen(suite, config.ids)
        history = read_history(config.history) if config.history else None
        plan = make_plan(instances, config.shards, history)
    agent = load_agent(config.agent, config.model, suite)
    stored = folder.manifest if begun else None
    if not stored:
        refuse_typed_keys(agent)
    elif stored.agent and stored.agent.facts is None and agent.definition:
        agent = agent.as_in_format_1()
        config = config.model_copy(update={"limits_given": ()})
    if config.max_cost is not None:
        refuse_unpriced(agent, "--max-cost")
    notices = agent.check_tasks(suite, instances)
    runtime = Runtime(config, suite, instances, config.out, config.max_cost)
    notices += runtime.notices

    manifest = Manifest(
        kind="run",
        source=suite.source,
        agent=agent.full_identity,
        conditions=runtime.conditions,
        harness=harness_version(suite),
        plan=plan,
        repeats=config.repeats,
    )
    if retry:
        shards = folder.started_shards() or list(plan.shards)
    else:
        shards = [shard for shard in plan.shards if config.only_shard in (None, shard.index)]
    try:
        with folder.creating() as new:
            settings = _settings(config, agent, new)
            new.save_manifest(manifest.model_copy(update={"settings": settings}))
            new.start_shards(shards)
    except atomic.FolderTaken:
        notices += _check_resume(folder, manifest, retry=retry, in_place=instances[0].in_place)
        if agent.definition and not retry:  # Its address or its prices may have been corrected.
            folder.keep_agent(agent)
    if agent.definition and config.scheduler:  # The workers load the run's own copy.
        agent = load_agent(str(folder.agent_file))
    run = Run(config, folder, runtime, agent, shards, notices, retry)
    notices += _check_images(run)
    return run


def stored_config(folder: RunFolder, changes: dict[str, Any]) -> RunConfig:
    """The configuration with which a run's folder was made, and any changes that are not None."""
    manifest = folder.manifest
    if manifest.kind != "run" or not manifest.conditions:
        raise Refused(f"{folder.path} was made by `{manifest.kind}`. Retry a folder made by `run`.")
    stored = (
        manifest.conditions.model_dump()
        | manifest.settings
        | {"out": ".", "repeats": manifest.repeats}
    )
    config = validated(RunConfig, stored, str(folder.manifest_file)).with_paths_from(folder.path)
    if is_path(config.tasks) and not Path(config.tasks).exists():
        raise Refused(
            f"The tasks of {folder.path} are no longer at {config.tasks}. "
            "Resume with the first `evoshard run` command, giving their new place as --tasks."
        )
    return load_config(config, changes)


def _settings(config: RunConfig, agent: Agent, folder: RunFolder) -> dict[str, Any]:
    """What `retry` needs beside the conditions and the plan. Input files are copied in."""
    for_this_start = {"out", "model", "ids", "history", "only_shard", "rescore_timeouts"}
    settings = config.with_paths_from(Path.cwd()).model_dump(
        mode="json", exclude=for_this_start | {"repeats", *Conditions.model_fields}
    )
    if is_table(config.tasks):
        settings["tasks"] = folder.keep_input(Path(config.tasks), "tasks")
    if agent.definition:
        settings["agent"] = folder.keep_agent(agent)
    elif isinstance(agent, Predictions):
        settings["agent"] = folder.keep_predictions(agent.lines())
    return settings


def _check_resume(folder: RunFolder, wanted: Manifest, *, retry: bool, in_place: bool) -> list[str]:
    if not folder.exists() or folder.manifest.kind != "run":
        raise Refused(f"{folder.path} exists, and is not a run's folder. Choose another --out.")
    stored = folder.manifest
    assert stored.conditions and wanted.conditions
    raised = wanted.conditions.timeout > stored.conditions.timeout
    if raised and retry and not in_place:
        conditions = stored.conditions.model_copy(update={"timeout": wanted.conditions.timeout})
        stored = stored.model_copy(update={"conditions": conditions})
    notices = []
    graders = {str(each.harness).rpartition(" scoring ")[0] for each in (stored, wanted)}
    if stored.harness != wanted.harness and len(graders) == 1:
        notices.append(
            f"{folder.path} was begun by an earlier evoshard, whose scoring had faults that are "
            "now mended. Its finished verdicts stand. To score them anew, `evoshard export` it "
            "and run its predictions."
        )
        wanted = wanted.model_copy(update={"harness": stored.harness})
    found = list(differences({str(folder.path): stored, "this command": wanted}, identity))
    found += _extent_differences(stored, wanted)
    if stored.agent and wanted.agent and stored.agent.name == wanted.agent.name:
        added_or_dropped = stored.agent.answers.keys() ^ wanted.agent.answers.keys()
        if changed := sorted(added_or_dropped & set(stored.plan.ids)):
            found.append(f"predictions differ: only one file has {listing(changed)}.")
    if found:
        remedy = _ELSEWHERE
        if raised and in_place:
            remedy += " A Harbor trial's tests cannot be run again, since its container is gone."
        elif raised and not retry:
            remedy += f" To raise the limit alone: `evoshard retry {folder.path} --timeout S`."
        elif not retry and stored.agent != wanted.agent and folder.agent_file.exists():
            remedy += f" `evoshard retry {folder.path}` finishes it with its own copy of the agent."
        raise Refused(*found, f"{folder.path} holds another run. {remedy}")
    return notices


def _extent_differences(before: Manifest, now: Manifest) -> list[str]:
    stored, wanted = before.plan, now.plan
    if before.repeats != now.repeats:
        return [f"--repeats differs: it was {before.repeats}, and is {now.repeats}."]
    if changed := sorted(set(stored.ids) ^ set(wanted.ids)):
        return [f"the chosen tasks (--ids) differ: only one of the two has {listing(changed)}."]
    if len(stored.shards) != len(wanted.shards):
        return [f"--shards differs: it was {len(stored.shards)}, and is {len(wanted.shards)}."]
    if any(set(a.ids) != set(b.ids) for a, b in zip(stored.shards, wanted.shards, strict=True)):
        return ["--history differs: it puts the tasks in other shards."]
    return []


def _check_images(run: Run) -> list[str]:
    """One run must not mix two versions of an image."""
    if run.config.scheduler:  # The images are elsewhere. `Run.finish` still refuses a mixture.
        return []
    scored_with = run.image_digests()
    changed = [
        image
        for image, digest in scored_with.items()
        if run.runtime.sandboxes.current_digest(image) not in (None, digest)
    ]
    if not changed:
        return []
    pending = (trial for shard in run.shards for trial in run.pending(shard))
    needed = {
        run.runtime.image_of(run.runtime.suite.instances[each.instance_id]) for each in pending
    }
    told = f"The image digest of {listing(changed)} has changed since {run.folder.path} was scored."
    if needed & set(changed):
        raise Refused(f"{told} Put the old image back to resume, or use another --out.")
    return [f"{told} Its verdicts are for the old image; use another --out to score with the new."]
