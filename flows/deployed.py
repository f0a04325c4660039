"""The flows as deployments offer them. Their parameters and docstrings are the UI's forms.

A union breaks Prefect's form, so a blank or 0 stands for "not set".
"""

from typing import Any

from prefect import State, flow

from evoshard.files.urls import is_url
from evoshard.flows import evolve as evolving
from evoshard.flows.benchmark import SHARD_THREADS
from evoshard.flows.service.baseline import Baseline
from evoshard.flows.service.config import runs_folder
from evoshard.flows.service.flow_page import name_flow_run
from evoshard.flows.service.pages import RunPage, StudyPage
from evoshard.flows.service.work import final_state, latest_unfinished, measure, open_page, path_in
from evoshard.runs.config import RunConfig, load_config
from evoshard.runs.folder import RunFolder
from evoshard.runs.opening import stored_config
from evoshard.studies.config import default_study, load_study

_RUN = {name: field.default for name, field in RunConfig.model_fields.items()}


@flow(
    name="benchmark",
    description="Measure an agent on a benchmark. The defaults run the demo: no key, no Docker.",
    task_runner=SHARD_THREADS,
    persist_result=False,
)
def benchmark(
    tasks: str = "demo",
    agent: str = "repair",
    model: str = "",
    shards: int = _RUN["shards"],
    workers: int = _RUN["workers"],
    repeats: int = _RUN["repeats"],
    max_cost: float = 0,
    baseline: str = "",
    fail_if_worse: bool = False,
    label: str = "benchmark",
    out: str = "",
    ids: str = "",
    split: str = "",
    history: str = "",
    timeout: float = 0,
    agent_timeout: float = 0,
    sandbox: str = "auto",
    image: str = _RUN["image"],
    cpus: float = 0,
    memory: str = "",
    network: bool = _RUN["network"],
    disk_budget: str = "",
    cache: bool = _RUN["cache"],
    rescore_timeouts: bool = _RUN["rescore_timeouts"],
    retries: int = _RUN["retries"],
    retry_delay: float = _RUN["retry_delay"],
    scheduler: str = "",
    sample: int = 0,
    until_decided: bool = False,
    margin: float = 0,
    max_streak: int = _RUN["max_streak"],
    keep_bytecode: bool = _RUN["keep_bytecode"],
) -> State[Any]:
    """shard -> run -> score -> merge

    Args:
        tasks: demo, verified, lite, multilingual, featurebench, a hub data set, a file or folder.
            To try a few of them, set sample, near the end of this form.
        agent: repair, gold, empty, seed, mini:MODEL, cmd:COMMAND, claude-code, codex, or a file.
        model: For a workflow, the agent of nodes that name none, such as mini:MODEL.
        shards: How many shards to split the tasks into.
        workers: Trials at once, over all shards.
        repeats: Attempts at each task.
        max_cost: Dollars after which no new trial starts. 0 is no cap.
        baseline: A run's folder to compare with, or previous for the last run with this label.
        fail_if_worse: End as Failed if the verdict against the baseline is worse.
        label: The start of the new folder's name.
        out: A folder or s3:// URL to use or resume, in place of a new one under runs/.
        ids: The ids to take: a file with one a line, or a list like a,b. Blank takes all.
        split: The split of a hub data set. Blank is the benchmark's own, or test.
        history: A past run's folder, to balance shards by its times.
        timeout: Seconds that a patch's tests may take. 0 is the task's own limit, or 1800.
        agent_timeout: Seconds that the agent may take on a task. 0 is the task's own, or 3600.
        sandbox: docker, local (not isolated) or module:Class. auto is docker, or local if no task
            names an image.
        image: The image for tasks that name none.
        cpus: CPUs for each container. 0 is no limit.
        memory: Memory for each container, such as 4g. Blank is no limit.
        network: Whether tests in a container can reach the network.
        disk_budget: Room for the images that evoshard pulls, such as 100g. Blank is no limit.
        cache: Whether to reuse verdicts from earlier runs. Rollouts are always fresh.
        keep_bytecode: Whether to keep an image's compiled Python for later scorings.
        rescore_timeouts: Score again what timed out before.
        retries: Further tries after a fault of ours.
        retry_delay: Seconds before the first of them. It then doubles.
        scheduler: The address of a Dask cluster for the trials. Blank runs them on this machine.
        sample: Take a random sample of so many tasks. 0 takes all.
        until_decided: Stop as soon as the verdict against the baseline is known.
        margin: Also stop once a gain of so many points is ruled out. 0 is no margin.
        max_streak: Stop after so many like failures in a row, or the first 5. 0 never does.
    """
    form = _filled(locals(), "max_cost", "cpus", "sample", "margin", "timeout", "agent_timeout")
    del form["label"], form["baseline"], form["fail_if_worse"]

    def work() -> str:
        name_flow_run(agent, tasks)
        page = open_page(RunPage, out, label)
        chosen = {
            "out": page.folder,
            "sandbox": None if form["sandbox"] == "auto" else form["sandbox"],
        }
        stopping = {name: form.pop(name) for name in ("until_decided", "margin")}
        against = Baseline.named(baseline, fail_if_worse)
        if page.was_begun and is_url(page.folder):  # This worker may lack what the form names.
            return measure(page, stored_config(RunFolder(page.folder), {}), against, retry=True)
        config = load_config(None, form | chosen)
        return measure(page, config, against, stopping if until_decided or margin else None)

    return final_state(work)


@flow(
    name="retry",
    description="Run only what a run's folder has left unfinished, then merge.",
    task_runner=SHARD_THREADS,
    persist_result=False,
)
def retry(
    folder: str = "",
    workers: int = 0,
    timeout: float = 0,
    max_cost: float = 0,
    disk_budget: str = "",
    rescore_timeouts: bool = False,
    baseline: str = "",
    fail_if_worse: bool = False,
    only_shard: int = -1,
) -> State[Any]:
    """run -> score -> merge, for the trials that remain

    Args:
        folder: A run's folder or URL. Blank takes the latest one under runs/ that has work left.
        workers: Trials at once. 0 keeps the run's own.
        timeout: A higher limit in seconds for the tests, which rescores timeouts. 0 keeps it.
        max_cost: A new cap in dollars. 0 keeps the run's own.
        disk_budget: Room for the images that evoshard pulls, such as 100g. Blank keeps it.
        rescore_timeouts: Score again what timed out before.
        baseline: A run's folder to compare with, or previous for the run before with its label.
        fail_if_worse: End as Failed if the verdict against the baseline is worse.
        only_shard: Run just this shard, counted from 0. -1 runs all.
    """
    changes = _filled(locals(), "workers", "timeout", "max_cost")
    changes["only_shard"] = None if only_shard == -1 else only_shard
    del changes["folder"], changes["baseline"], changes["fail_if_worse"]

    def work() -> str:
        chosen = path_in(folder) if folder.strip() else latest_unfinished()
        if not chosen:
            return f"No run in {runs_folder().absolute()} has work left."
        config = stored_config(RunFolder(chosen), changes)
        name_flow_run(config.agent, config.tasks)
        return measure(RunPage(chosen), config, Baseline.named(baseline, fail_if_worse), retry=True)

    return final_state(work)


@flow(
    name="evolve",
    description="Improve an agent's files or a workflow, and audit the result on held-out tasks. "
    "The defaults run the demo.",
    persist_result=False,
)
def evolve(
    study: str = "",
    tasks: str = "",
    budget: str = "",
    seed_workflow: str = "",
    model: str = "",
    population: int = 0,
    workers: int = 0,
    label: str = "evolve",
    out: str = "",
) -> State[Any]:
    """seed -> evaluate -> select -> mutate -> audit

    Args:
        study: A study's file, which the other fields win over. With no tasks, blank is the demo.
            To evolve an agent's files, name them in the study; demo-files is a demo of that.
        tasks: demo, verified, lite, multilingual, featurebench, a hub data set, a file or folder.
        budget: Rollouts, dollars or hours, audit included: 2000, 50usd, 8h.
        seed_workflow: The file of the workflow to start from.
        model: The agent of nodes that name none, such as mini:MODEL.
        population: Candidates in a generation. 0 keeps the study's own.
        workers: Trials at once. 0 keeps the study's own.
        label: The start of the new folder's name.
        out: A folder or s3:// URL to use or resume, in place of a new one under runs/.
    """
    form = _filled(locals(), "population", "workers")
    del form["label"]
    given = form.pop("study")

    def work() -> str:
        page = open_page(StudyPage, out, label)
        file = path_in(given) if given else default_study(form)
        flags = form | {"out": page.folder}
        suite = load_study(file, flags).tasks or "its evaluator"
        name_flow_run(file.name if file else "a study", suite)
        with page.live():
            result = evolving.evolve.fn(file, flags)
        return page.conclude(result)

    return final_state(work)


def _filled(form: dict[str, Any], *unset_at_zero: str) -> dict[str, Any]:
    """The form with None for what is not set."""
    values = {k: (v.strip() or None) if isinstance(v, str) else v for k, v in form.items()}
    return values | {name: values[name] or None for name in unset_at_zero}
