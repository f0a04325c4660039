"""A study's candidates, with all that its folder knows of them."""

from collections import defaultdict
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from evoshard.files.stored import Damaged
from evoshard.search.history import mean
from evoshard.search.measures import Features, features
from evoshard.search.models import Evaluation, Individual, SearchState
from evoshard.studies.folder import StudyFolder
from evoshard.studies.result import known

_JUDGEMENTS = ["behaviour", "estimated_score", "in_archive", "on_pareto_front"]


class CandidateView(NamedTuple):
    number: int
    """In the order of their birth. The seed is 0."""
    individual: Individual
    parent: int | None
    features: Features
    trials: list[Evaluation]
    """On the training tasks, during the search."""
    pruning: list[Evaluation]
    """Those that tested the champion's edits afterwards."""
    score: float | None
    """On the training tasks: the search's estimate once it is over, and until then the mean."""
    score_name: str
    cost_usd: float | None
    seconds: float | None
    """Like the cost, of one rollout."""
    in_archive: bool
    on_front: bool

    @property
    def rollouts(self) -> int:
        return len(self.trials)

    @property
    def name(self) -> str:
        return f"#{self.number}" if self.number else "seed"


def read_candidates(
    folder: StudyFolder, search: SearchState, finished: bool
) -> list[CandidateView]:
    judged = _judgements(folder) if finished else {}
    front = search.generations[-1].pareto_front if search.generations else ()
    numbers = {each.behaviour: number for number, each in enumerate(search.individuals)}
    results = defaultdict(list)
    for batch in search.batches:
        for each in batch:
            results[each.behaviour].append(each)

    def candidate(individual: Individual) -> CandidateView:
        key = individual.behaviour
        own, row = results[key], judged.get(key, {})
        score = row.get("estimated_score")
        return CandidateView(
            number=numbers[key],
            individual=individual,
            parent=numbers.get(individual.parent or ""),
            features=features(individual.workflow),
            trials=own,
            pruning=[each for each in search.pruning if each.behaviour == key],
            score=known(mean(each.score for each in own)) if score is None else score,
            score_name="mean score" if score is None else "estimated score",
            cost_usd=known(mean(each.cost_usd for each in own)),
            seconds=known(mean(sum(n.seconds for n in each.nodes) for each in own if each.nodes)),
            in_archive=row.get("in_archive", False),
            on_front=row.get("on_pareto_front", key in front),
        )

    return [candidate(each) for each in search.individuals]


def line_of(candidates: list[CandidateView], last: CandidateView) -> list[CandidateView]:
    """From its first ancestor."""
    line = [last]
    while (parent := line[0].parent) is not None and parent < line[0].number:
        line.insert(0, candidates[parent])
    return line


def _judgements(folder: StudyFolder) -> dict[str, dict[str, Any]]:
    path = folder.table("candidates")
    try:
        with path.open() as raw, pq.ParquetFile(raw) as file:
            return {row["behaviour"]: row for row in file.read(_JUDGEMENTS).to_pylist()}
    except (pa.ArrowException, OSError, KeyError):
        raise Damaged(
            f"{path} is missing or damaged. Copy it again from where it was made."
        ) from None
