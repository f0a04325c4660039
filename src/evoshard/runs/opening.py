"""Check all of a run's input, then make its folder or take up the one that is there."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from evoshard.agents.load import load_agent, refuse_typed_keys, refuse_unpriced
from evoshard.agents.predictions import Predictions
from evoshard.errors import Refused, listing
from evoshard.files import atomic
from evoshard.files.settings import validated, yaml_bytes
from evoshard.files.urls import is_url
from evoshard.runs.config import RunConfig, load_config
from evoshard.runs.extent import extended, sampled, shrinkage
from evoshard.runs.folder import RunFolder
from evoshard.runs.history import read_history
from evoshard.runs.manifest import Manifest, differences, identity
from evoshard.runs.plan import make_plan
from evoshard.runs.run import Run
from evoshard.scoring.scorer import harness_version
from evoshard.store.files import File
from evoshard.suites.base import Instance
from evoshard.suites.ids import chosen
from evoshard.suites.load import is_path, is_table, load_suite
from evoshard.trial.config import Conditions
from evoshard.trial.inputs import Inputs
from evoshard.trial.runtime import Runtime


def open_run(config: RunConfig, *, retry: bool = False) -> Run:
    """`prepare_run`, and then `store_run`."""
    return store_run(prepare_run(config, retry=retry))


def prepare_run(config: RunConfig, *, retry: bool = False) -> Run:
    """Make every check, and write nothing. Raises Refused if the run cannot go ahead.

    With `retry`, the plan is the folder's own, and the shards are those that it was given,
    or the one of `only_shard`.
    """
    folder = RunFolder(config.out)
    folder.root.check_writable()
    begun = folder.manifest.source if folder.exists() else None
    suite = load_suite(config.tasks, config.split, resuming=begun)
    sample_of = None
    if retry:
        plan, sample_of = folder.manifest.plan, folder.manifest.sample_of
        instances = suite.select(plan.ids, folder.manifest_file)
    else:
        instances = chosen(suite, config.ids)
        if config.sample and config.sample < len(instances):
            instances, sample_of = sampled(instances, config.sample), len(instances)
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
    runtime.check_installs(agent)
    notices += runtime.notices

    manifest = Manifest(
        kind="run",
        source=suite.source,
        agent=agent.full_identity,
        conditions=runtime.conditions,
        harness=harness_version(suite),
        plan=plan,
        repeats=config.repeats,
        sample_of=sample_of,
    )
    if stored or folder.root.is_taken():
        notices += _check_resume(folder, manifest, retry=retry, in_place=instances[0].in_place)
        manifest = _resumed(folder.manifest, manifest, instances)
    if retry and config.only_shard is None:
        shards = folder.started_shards() or list(plan.shards)
    else:
        shards = [each for each in manifest.plan.shards if config.only_shard in (None, each.index)]
    if not shards:
        raise Refused(
            f"{folder.path} has no shard {config.only_shard}: as it grew, its tasks kept their "
            f"shards. Give an --only-shard from 0 to {len(manifest.plan.shards) - 1}."
        )
    run = Run(config, folder, manifest, runtime, agent, shards, notices, is_retry=retry)
    if stored:
        notices += _check_images(run)
    return run


def store_run(run: Run) -> Run:
    """Make the run's folder, with copies of its inputs. If it is there, bring those up to date."""
    folder = run.folder
    try:
        with folder.creating() as new:
            settings = _settings(run, new)
            new.save_manifest(run.manifest.model_copy(update={"settings": settings}))
            new.start_shards(run.shards)
    except atomic.FolderTaken:
        if not run.manifest.settings:  # Another process has just made it.
            return open_run(run.config)
        # An address or a price may have been corrected, or predictions added.
        settings = run.manifest.settings if run.is_retry else _settings(run, folder)
    run.manifest = run.manifest.model_copy(update={"settings": settings})
    return run


def _resumed(stored: Manifest, wanted: Manifest, instances: Sequence[Instance]) -> Manifest:
    """The stored identity, with the extent that is wanted."""
    assert stored.agent and wanted.agent
    plan = extended(stored.plan, instances, len(wanted.plan.shards))
    answers = stored.agent.answers | wanted.agent.answers
    changes = {
        "agent": stored.agent.model_copy(update={"answers": answers}),
        "conditions": wanted.conditions,
        "plan": plan,
        "repeats": wanted.repeats,
        "grown": stored.grown or plan != stored.plan,
        "sample_of": wanted.sample_of,
    }
    return stored.model_copy(update=changes)


def stored_config(folder: RunFolder, changes: dict[str, Any]) -> RunConfig:
    """The configuration with which a run's folder was made, and any changes that are not None."""
    manifest = folder.manifest
    if manifest.kind != "run" or not manifest.conditions:
        raise Refused(f"{folder.path} was made by `{manifest.kind}`. Retry a folder made by `run`.")
    stored = (
        manifest.conditions.model_dump()
        | manifest.settings
        | {"out": folder.path, "repeats": manifest.repeats}
    )
    config = validated(RunConfig, stored, str(folder.manifest_file))
    config = config.with_paths_from(folder.inputs.on_disk().parent)
    config = config.model_copy(update={"out": folder.path})
    inputs = Inputs(folder.path)
    inputs.fetch_installs()
    config = config.model_copy(update={"tasks": inputs.tasks(config.tasks, manifest.source)})
    if is_path(config.tasks) and not Path(config.tasks).exists():
        raise Refused(
            f"The tasks of {folder.path} are no longer at {config.tasks}. "
            "Resume with the first `evoshard run` command, giving their new place as --tasks."
        )
    return load_config(config, changes)


def _settings(run: Run, folder: RunFolder) -> dict[str, Any]:
    """What `retry` needs beside the conditions and the plan. Input files are copied in."""
    config, agent = run.config, run.agent
    for_this_start = {"out", "model", "ids", "sample", "history", "only_shard", "rescore_timeouts"}
    settings = config.with_paths_from(Path.cwd()).model_dump(
        mode="json", exclude=for_this_start | {"repeats", *Conditions.model_fields}
    )
    inputs = Inputs(folder.path)
    if is_url(config.out) or config.scheduler:  # Other machines will work on it.
        inputs.put_tasks(run.runtime.suite)
        inputs.put_installs(agent, run.runtime.sandboxes.kind)
    elif is_table(config.tasks):
        table = Path(config.tasks)
        with table.open("rb") as chunks:
            settings["tasks"] = _keep(folder.inputs / f"tasks{table.suffix.lower()}", chunks)
    if agent.definition:
        settings["agent"] = _keep(folder.agent_file, [yaml_bytes(agent.frozen(inputs.keep) or {})])
    elif isinstance(agent, Predictions):
        settings["agent"] = _keep(folder.inputs / "predictions.jsonl", agent.lines())
    return settings


def _keep(file: File, chunks: Iterable[bytes]) -> str:
    """Store an input, so that `retry` needs nothing outside. Returns its path from the folder."""
    with file.replacing() as copy:
        copy.writelines(chunks)
    return f"./{file.name}"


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
    found += shrinkage(stored, wanted)
    if stored.agent and wanted.agent and stored.agent.name == wanted.agent.name:
        added_or_dropped = stored.agent.answers.keys() ^ wanted.agent.answers.keys()
        if changed := sorted(added_or_dropped & set(stored.plan.ids)):
            found.append(f"predictions differ: only one file has {listing(changed)}.")
    if found:
        remedy = "Use the same settings to resume, or another --out."
        if raised and in_place:
            remedy += " A Harbor trial's tests cannot be run again, since its container is gone."
        elif raised and not retry:
            remedy += f" To raise the limit alone: `evoshard retry {folder.path} --timeout S`."
        elif not retry and stored.agent != wanted.agent and folder.agent_file.exists():
            remedy += f" `evoshard retry {folder.path}` finishes it with its own copy of the agent."
        raise Refused(*found, f"{folder.path} holds another run. {remedy}")
    return notices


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
    instances = run.runtime.suite.instances
    needed = {run.runtime.image_of(instances[each.instance_id]) for each in run.all_pending()}
    told = f"The image digest of {listing(changed)} has changed since {run.folder.path} was scored."
    if needed & set(changed):
        raise Refused(f"{told} Put the old image back to resume, or use another --out.")
    return [f"{told} Its verdicts are for the old image; use another --out to score with the new."]
