"""The charts of a study. Each is None where the study does not know enough for it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evoshard.errors import counted
from evoshard.reports import charts
from evoshard.reports.candidates import CandidateView
from evoshard.reports.charts import Figure, Trace, axis, figure, hover, name_axis, share_axis
from evoshard.reports.wording import one_line
from evoshard.runs.wording import dollars
from evoshard.studies.models import StudyResult, StudyState
from evoshard.studies.wording import holdout_name

_HEIGHT = 290
_SHADES = [[0, "#d5e3f8"], [1, "#1d4e9e"]]
_SCALE = {"tickformat": ".0%", "thickness": 10, "outlinewidth": 0, "nticks": 5}


def progress(state: StudyState, by_key: Mapping[str, CandidateView]) -> Figure | None:
    generations = state.search.generations
    if not generations:
        return None
    best = {
        "name": "on the training tasks",
        "x": [each.training_rollouts for each in generations],
        "y": [each.best_score for each in generations],
        "mode": "lines+markers",
        "line": {"color": charts.BLUE, "shape": "hv"},
        "hovertext": [
            hover(f"generation {g.generation}", f"{by_key[g.champion].name}: {g.best_score:.1%}")
            for g in generations
        ],
    }
    watched = [
        (each.training_rollouts, score)
        for each in generations
        if (score := state.holdout_scores.get(each.generation)) is not None
    ]
    holdout = {
        "name": "on the holdout",
        "x": [rollouts for rollouts, _ in watched],
        "y": [score for _, score in watched],
        "mode": "markers",
        "marker": {"color": charts.GREEN, "size": 9, "symbol": "diamond"},
        "hovertext": [f"holdout {score:.1%}" for _, score in watched],
    }
    return figure(
        [best, holdout] if watched else [best],
        _HEIGHT,
        xaxis=axis("training rollouts spent", rangemode="tozero"),
        yaxis=share_axis("score" if watched else "training score", rangemode="tozero"),
        showlegend=bool(watched),
    )


def scores(result: StudyResult) -> Figure:
    bars = [
        {
            "type": "bar",
            "name": name,
            "x": ["training", holdout_name(result)],
            "y": values,
            "marker": {"color": colour},
            "text": [f"{value or 0:.1%}" for value in values],
            "textposition": "outside",
            "cliponaxis": False,
            "hoverinfo": "skip",
        }
        for name, values, colour in (
            ("seed", [result.seed_train_score, result.seed_holdout_score], charts.GREY),
            ("champion", [result.train_score, result.holdout_score], charts.BLUE),
        )
    ]
    return figure(
        bars,
        _HEIGHT,
        xaxis={"fixedrange": True},
        yaxis=share_axis("score", fixedrange=True),
        bargap=0.35,
        bargroupgap=0.08,
    )


def lineage(candidates: Sequence[CandidateView], line: Sequence[CandidateView]) -> Figure:
    """A tree for each origin, with time running to the right and the champion's line on top."""
    rows = _rows(candidates, line)

    def branches(children: Sequence[CandidateView], colour: str, width: float) -> Trace:
        links = [(each.parent, each.number) for each in children if each.parent is not None]
        return {
            "x": [x for parent, child in links for x in (parent, parent, child, None)],
            "y": [y for a, b in links for y in (rows[a], rows[b], rows[b], None)],
            "mode": "lines",
            "line": {"color": colour, "width": width},
            "hoverinfo": "skip",
        }

    def dots(members: Sequence[CandidateView], **marker: Any) -> Trace:
        size = 16 if len(candidates) <= 40 else 9
        return {
            "x": [each.number for each in members],
            "y": [rows[each.number] for each in members],
            "mode": "markers",
            "marker": {"size": size, "line": {"color": charts.GREY, "width": 1}, **marker},
            "hovertext": [_hover(each) for each in members],
        }

    numbers = {each.individual.behaviour: each.number for each in candidates}
    merged = [(numbers.get(each.individual.merged_with or ""), each.number) for each in candidates]
    joins = [(donor, child) for donor, child in merged if donor is not None]
    merges = {
        "x": [x for donor, child in joins for x in (donor, child, None)],
        "y": [y for donor, child in joins for y in (rows[donor], rows[child], None)],
        "mode": "lines",
        "line": {"color": charts.GREY, "width": 1.5, "dash": "dot"},
        "hoverinfo": "skip",
    }
    scored = [each for each in candidates if each.score is not None]
    shading = {"color": [each.score for each in scored], "colorscale": _SHADES}
    origins = [each for each in candidates if each.parent is None]
    count = max(rows.values()) + 1
    return figure(
        [
            branches(candidates, charts.GREY, 1),
            *([merges] if joins else ()),
            branches(line, charts.GREEN, 3),
            dots([each for each in candidates if each.score is None], color="transparent"),
            dots(scored, colorbar=_SCALE, **shading),
        ],
        min(560, max(_HEIGHT, 80 + 10 * count)),
        xaxis=charts.count_axis("candidates, in order of birth", len(candidates), showgrid=False),
        yaxis=name_axis(
            [each.individual.origin for each in origins],
            tickvals=[rows[each.number] for each in origins],
            range=[count - 0.4, -1 - count / 12],
        ),
        annotations=[_note(line[-1].number, 0, "champion")],
        showlegend=False,
    )


def archive(candidates: Sequence[CandidateView]) -> Figure | None:
    """Four features on two axes, with only the values that occur."""
    elites = {(e.features[:2], e.features[2:]): e for e in candidates if e.in_archive}
    if not elites:
        return None
    shapes, crews = (sorted(set(side)) for side in zip(*elites, strict=True))
    grid = [[elites.get((shape, crew)) for crew in crews] for shape in shapes]
    cells = {
        "type": "heatmap",
        "z": [[each and each.score for each in row] for row in grid],
        "text": [[f"{e.score or 0:.0%}" if e else "" for e in row] for row in grid],
        "hovertext": [[_hover(each) if each else "" for each in row] for row in grid],
        "texttemplate": "%{text}",
        "hoverongaps": False,
        "colorscale": _SHADES,
        "showscale": False,
        "xgap": 3,
        "ygap": 3,
    }
    down = [f"depth {depth}" + (f", fork of {fork}" if fork else "") for depth, fork in shapes]
    across = [counted(a, "agent") + (f", {counted(g, 'gate')}" if g else "") for a, g in crews]
    return figure(
        [cells],
        max(_HEIGHT, 110 + 26 * len(shapes)),
        xaxis=name_axis(across, range=[-0.5, len(crews) - 0.5], ticks=""),
        yaxis=name_axis(down, ticks=""),
    )


def score_against_cost(
    candidates: Sequence[CandidateView], champion: CandidateView
) -> tuple[str, Figure | None]:
    """With what stands for cost: dollars if they are known, else the agents' time, else size."""
    measures: list[tuple[str, str, Callable[[CandidateView], float | None]]] = [
        ("cost", "dollars a rollout", lambda each: each.cost_usd),
        ("time", "agents' seconds a rollout", lambda each: each.seconds),
        ("size", "characters", lambda each: sum(map(len, each.individual.files.values()))),
        ("size", "nodes", lambda each: len(each.individual.workflow.nodes)),
    ]
    name, title, cost = next(each for each in measures if any(map(each[2], candidates)))
    placed = [each for each in candidates if each.score is not None and cost(each) is not None]
    if not placed:
        return name, None
    most = max(each.rollouts for each in placed) or 1
    groups = [
        {
            "name": group,
            "x": [cost(each) for each in members],
            "y": [each.score for each in members],
            "mode": "markers",
            "marker": {
                "color": colour,
                "opacity": 0.85,
                "size": [7 + 13 * (each.rollouts / most) ** 0.5 for each in members],
                "line": {"width": 0},
            },
            "hovertext": [_hover(each) for each in members],
        }
        for group, colour, on_front in (
            ("others", charts.GREY, False),
            ("Pareto front", charts.BLUE, True),
        )
        if (members := [each for each in placed if each.on_front == on_front])
    ]
    named = {champion.number: "champion", 0: "seed"}
    return name, figure(
        groups,
        _HEIGHT,
        xaxis=axis(title, rangemode="tozero"),
        yaxis=share_axis(champion.score_name),
        annotations=[_note(cost(e), e.score, named[e.number]) for e in placed if e.number in named],
        showlegend=True,
    )


def _rows(candidates: Sequence[CandidateView], line: Sequence[CandidateView]) -> dict[int, int]:
    """One child goes on in its parent's row, and the others branch off below."""
    kin = {each.number for each in line}
    children: dict[int | None, list[int]] = {}
    for each in candidates:
        children.setdefault(each.parent, []).append(each.number)
    rows: dict[int, int] = {}
    fresh = itertools.count()
    waiting: list[tuple[int, int | None]] = []

    def queue(parent: int | None) -> None:
        heir, *others = sorted(children[parent], key=lambda n: (n not in kin, -n))
        waiting.extend((number, None) for number in reversed(others))
        waiting.append((heir, None if parent is None else rows[parent]))

    queue(None)
    while waiting:
        number, row = waiting.pop()
        if rows and candidates[number].parent is None:
            next(fresh)  # An empty row between two trees.
        rows[number] = next(fresh) if row is None else row
        if number in children:
            queue(number)
    return rows


def _note(x: float | None, y: float | None, text: str) -> dict[str, Any]:
    pointer = {"ax": 0, "ay": -26, "arrowhead": 0, "arrowwidth": 1, "arrowcolor": charts.GREY}
    return {"x": x, "y": y, "text": text, "standoff": 4, **pointer}


def _hover(candidate: CandidateView) -> str:
    individual, score, cost = candidate.individual, candidate.score, candidate.cost_usd
    rollouts = counted(candidate.rollouts, "rollout")
    result = "" if score is None else f"{candidate.score_name} {score:.1%} from {rollouts}"
    return hover(
        f"{candidate.name}, generation {individual.generation}",
        result + (f", {dollars(cost)} each" if cost else "") or "not run in the search",
        *(
            f"{each.operator} {each.node}: {one_line(each.detail, 100)}"
            for each in individual.mutations[:6]
        ),
        individual.behaviour[:12],
    )
