"""How far apart workflows are, and whether one is new."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from evoshard.workflows.canonical import form
from evoshard.workflows.workflow import Workflow

SMALLEST_EDIT = 0.25
"""The cost of an edge, or of changing one field. A whole node costs 1."""

_PROMPTS = ("prompt_template", "gate_prompt")


class _Node(NamedTuple):
    type: str
    prompt: str
    fields: frozenset[tuple[str, str]]


class _Shape(NamedTuple):
    nodes: tuple[_Node, ...]
    edges: frozenset[tuple[int, int, str]]
    """Those of control, and one from each writer of a note to each of its readers."""


def distance(one: Workflow, other: Workflow) -> float:
    """The cost of edits that turn one into the other. Names and spacing in prompts cost nothing.

    The exact graph edit distance takes exponential time. This is an upper bound on it: the nodes
    are aligned in their canonical order, and the edges are compared under that alignment.
    """
    return _between(_shape(one), _shape(other))


def diversity(workflows: Sequence[Workflow]) -> float:
    """The mean of d / (d + 1) over all pairs: 0.2 for one parameter, 0.6 or so for one node."""
    apart = [_between(*pair) for pair in combinations(map(_shape, workflows), 2)]
    return fmean(each / (each + 1) for each in apart) if apart else 0.0


class Novelty:
    """Admits a workflow unless its distance from one that was added is 0."""

    def __init__(self, workflows: Iterable[Workflow] = ()) -> None:
        self._known = {_shape(workflow) for workflow in workflows}

    def add(self, workflow: Workflow) -> None:
        self._known.add(_shape(workflow))

    def admits(self, workflow: Workflow) -> bool:
        return _shape(workflow) not in self._known


def _shape(workflow: Workflow) -> _Shape:
    traits, links, notes = form(workflow)
    nodes = tuple(
        _Node(
            each["type"],
            " ".join(word for field in _PROMPTS for word in each.get(field, "").split()),
            frozenset((key, repr(value)) for key, value in each.items() if key not in _PROMPTS),
        )
        for each in traits
    )
    edges: set[tuple[int, int, str]] = set(links)
    for path, uses in notes:
        writers = [node for use, node in uses if use == "writes"]
        for use, node in uses:
            if use == "reads":
                edges.update((writer, node, f"note {path}") for writer in writers)
            elif use != "writes" or path:
                edges.add((node, node, f"{use} {path}"))
    return _Shape(nodes, frozenset(edges))


def _between(one: _Shape, other: _Shape) -> float:
    # Equally good alignments can differ in their edges, and both ways round have to agree.
    return min(_edits(one, other), _edits(other, one)) if one != other else 0.0


def _edits(one: _Shape, other: _Shape) -> float:
    """Levenshtein's table over the nodes, then the edges that its alignment does not match."""
    table = [[float(column) for column in range(len(other.nodes) + 1)]]
    for index, node in enumerate(one.nodes, 1):
        above, row = table[-1], [float(index)]
        for column, rival in enumerate(other.nodes):
            row.append(
                min(above[column] + _change(node, rival), above[column + 1] + 1, row[-1] + 1)
            )
        table.append(row)
    partner = {}
    i, j = len(one.nodes), len(other.nodes)
    while i and j:
        if table[i][j] == table[i - 1][j - 1] + _change(one.nodes[i - 1], other.nodes[j - 1]):
            i, j = i - 1, j - 1
            partner[i] = j
        elif table[i][j] == table[i - 1][j] + 1:
            i -= 1
        else:
            j -= 1
    shared = sum((partner.get(s), partner.get(t), kind) in other.edges for s, t, kind in one.edges)
    return table[-1][-1] + SMALLEST_EDIT * (len(one.edges) + len(other.edges) - 2 * shared)


@lru_cache(maxsize=1 << 14)
def _change(one: _Node, other: _Node) -> float:
    """At most 2, which is to delete one node and insert the other."""
    if one.type != other.type:
        return 2.0
    edits = float(len({field for field, _ in one.fields ^ other.fields}))
    if one.prompt != other.prompt:
        ours, theirs = set(one.prompt.split()), set(other.prompt.split())
        edits += 1 + len(ours ^ theirs) / len(ours | theirs)
    return min(2.0, SMALLEST_EDIT * edits)
