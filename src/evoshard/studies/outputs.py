"""What a finished study leaves beside its result: the champion, and the Parquet tables."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from evoshard.agents.base import Agent
from evoshard.agents.evolving import exported
from evoshard.agents.names import AGENT_FILE
from evoshard.files.settings import yaml_bytes
from evoshard.files.stored import FORMAT_VERSION
from evoshard.progress import listener
from evoshard.search.engine import Search
from evoshard.search.files import Files, diff
from evoshard.search.history import effect, mean
from evoshard.search.proposal import Mutation
from evoshard.search.selection import archive, pareto_front, ranked
from evoshard.studies.folder import StudyFolder
from evoshard.studies.models import StudyState
from evoshard.studies.result import known
from evoshard.trial.table import VERSION_KEY
from evoshard.workflows.workflow import Workflow

Row = Mapping[str, Any]

_TEXT, _COUNT, _NUMBER, _TRUTH = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_MUTATION = pa.struct([(name, _TEXT) for name in Mutation.model_fields])
_COLUMNS: dict[str, dict[str, pa.DataType]] = {
    "trials": {
        **dict.fromkeys(("behaviour", "split", "instance_id"), _TEXT),
        "repeat": _COUNT,
        **dict.fromkeys(("score", "hygiene", "cost_usd"), _NUMBER),
        "flags": pa.list_(_TEXT),
        **dict.fromkeys(("feedback", "cause", "path"), _TEXT),
    },
    "candidates": {
        **dict.fromkeys(("behaviour", "parent", "merged_with", "origin"), _TEXT),
        "generation": _COUNT,
        "mutations": pa.list_(_MUTATION),
        **dict.fromkeys(("nodes", "depth", "fork_degree", "agents", "gates", "rollouts"), _COUNT),
        **dict.fromkeys(("mean_score", "train_score", "estimated_score"), _NUMBER),
        **dict.fromkeys(("fitness", "cost_usd"), _NUMBER),
        **dict.fromkeys(("in_population", "in_archive", "on_pareto_front"), _TRUTH),
        **dict.fromkeys(("workflow", "diff"), _TEXT),
        "effect": _NUMBER,
        "effect_tasks": _COUNT,
    },
    "rejected": {
        "proposal": _COUNT,
        **dict.fromkeys(("parent", "merged_with", "cause", "detail", "reason", "diff"), _TEXT),
    },
    "generations": {
        "generation": _COUNT,
        "champion": _TEXT,
        **dict.fromkeys(("best_score", "holdout_score", "best_fitness", "mean_fitness"), _NUMBER),
        **dict.fromkeys(("diversity", "mutation_rate"), _NUMBER),
        **dict.fromkeys(("population", "subset_size", "tournament"), _COUNT),
        **dict.fromkeys(("candidates", "duplicates", "archive_cells", "training_rollouts"), _COUNT),
        "pareto_front": pa.list_(_TEXT),
    },
}


def write_best_workflow(folder: StudyFolder, champion: Workflow) -> None:
    folder.best_file.write(yaml_bytes(champion.to_dict()))


def write_best_files(folder: StudyFolder, champion: Agent, old: Files, new: Files) -> None:
    """`best/`, `best.diff`, and a `best.yaml` that runs the same files from beside that folder."""
    entries = exported(champion)
    settings = yaml.safe_load(next(each.content for each in entries if each.name == AGENT_FILE))
    for each in (settings, *settings.get("models", {}).values()):
        if each.get("files") and not PurePosixPath(each["files"]).is_absolute():
            each["files"] = str(PurePosixPath(folder.best_folder.name, each["files"]))
    folder.best_folder.write_entries(entries)
    folder.best_file.write(yaml_bytes(settings))
    folder.best_diff.write(diff(old, new).encode())
    if scripts := [path for path in sorted(new.keys() - old.keys()) if new[path].startswith("#!")]:
        listener().notice(
            "The champion's new scripts ran as executables, which best.diff cannot say. "
            f"After applying it, run: chmod +x {shlex.join(scripts)}"
        )


def write_tables(folder: StudyFolder, state: StudyState, search: Search) -> None:
    tables: dict[str, Iterator[Row]] = {
        "trials": _trials(folder, state),
        "candidates": _candidates(search),
        "generations": _generations(state),
        "rejected": map(vars, state.search.rejected),
    }
    for name, rows in tables.items():
        schema = pa.schema(
            _COLUMNS[name] | {"format_version": _COUNT},
            {VERSION_KEY: str(FORMAT_VERSION)},
        )
        stamped = [{**row, "format_version": FORMAT_VERSION} for row in rows]
        with folder.table(name).replacing() as file:
            pq.write_table(pa.Table.from_pylist(stamped, schema), file, compression="zstd")


def _trials(folder: StudyFolder, state: StudyState) -> Iterator[Row]:
    training = [each for batch in (*state.search.batches, state.search.pruning) for each in batch]
    for split, evaluations in (("training", training), ("holdout", state.holdout)):
        for each in evaluations:
            path = folder.files_of(each.request).folder.path.relative_to(folder.path)
            yield vars(each) | {"split": split, "path": str(path)}


def _candidates(search: Search) -> Iterator[Row]:
    standings = search.strategy.standings
    judged = {each.number: each for each in standings}
    groups = {
        "in_population": ranked(standings)[: search.settings.population],
        "in_archive": archive(standings).values(),
        "on_pareto_front": pareto_front(standings),
    }
    pruning = Counter(each.behaviour for each in search.state.pruning)
    for number, each in enumerate(search.history.candidates):
        standing, workflow = judged.get(number), each.individual.workflow
        parent = each if each.parent is None else search.history.candidates[each.parent]
        measured = effect(() if parent is each else parent.evaluations, each.evaluations)
        yield {
            **each.individual.model_dump(exclude={"workflow", "files"}),
            **each.features._asdict(),
            **{name: standing in group for name, group in groups.items()},
            "nodes": len(workflow.nodes),
            "rollouts": len(each.evaluations) + pruning[each.individual.behaviour],
            "mean_score": known(mean(each.scores().values())),
            "train_score": search.strategy.training_score(number) if standing else None,
            "estimated_score": standing.score if standing else None,
            "fitness": standing.fitness if standing else None,
            "cost_usd": known(each.cost),
            "workflow": json.dumps(workflow.to_dict()) if search.evolves_workflow else None,
            "diff": diff(parent.individual.files, each.individual.files) or None,
            "effect": known(measured.difference),
            "effect_tasks": measured.tasks,
        }


def _generations(state: StudyState) -> Iterator[Row]:
    for each in state.search.generations:
        holdout = {"holdout_score": state.holdout_scores.get(each.generation)}
        yield vars(each) | vars(each.hyperparameters) | holdout
