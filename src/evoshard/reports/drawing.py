"""Lay a workflow out from top to bottom, for a template to draw."""

import itertools
import statistics
from collections.abc import Mapping
from typing import NamedTuple

import networkx as nx

from evoshard.reports.wording import one_line
from evoshard.workflows.graph import Graph
from evoshard.workflows.nodes import AgentNode, FnNode, GateNode, JoinNode, Node
from evoshard.workflows.workflow import Workflow

_WIDTH, _HEIGHT = 170, 46
_COLUMN, _PASSAGE, _ROW = 220, 60, 80
_MARGIN = 8

Point = tuple[float, float]


class Box(NamedTuple):
    x: float
    y: float
    """Of its centre."""
    name: str
    about: str
    is_step: bool
    """False for what only steers: a gate, a fork or a join."""
    mark: str


class Way(NamedTuple):
    path: str
    """As SVG writes it."""
    condition: str
    label_at: Point


class Drawing(NamedTuple):
    left: float
    top: float
    width: float
    height: float
    boxes: list[Box]
    ways: list[Way]
    box_size: tuple[int, int] = _WIDTH, _HEIGHT


def draw(workflow: Workflow, marks: Mapping[str, str]) -> Drawing:
    """`marks` tells, by node, how it differs from the workflow that is drawn beside it."""
    graph = Graph(workflow)
    depths = {
        node: depth
        for depth, nodes in enumerate(nx.topological_generations(graph.forward))
        for node in nodes
    }
    # An edge that skips rows gets a place of its own in each, so that it crosses no box.
    routes = [
        ([a, *(f"{a} {b} {row}" for row in range(depths[a] + 1, depths[b])), b], condition)
        for a, b, condition in graph.links
        if condition != "reloop"
    ]
    places = _places(workflow, [route for route, _ in routes])
    ways = [_down([places[each] for each in route], condition) for route, condition in routes]
    loops = [(places[a], places[b]) for a, b, condition in graph.links if condition == "reloop"]
    ways += [_back(*ends, list(places.values()), number) for number, ends in enumerate(loops)]
    boxes = [
        Box(
            *places[name],
            name=name,
            about=one_line(_about(node), 28),
            is_step=isinstance(node, AgentNode | FnNode),
            mark=marks.get(name, ""),
        )
        for name, node in workflow.nodes.items()
    ]
    left = min(x for x, _ in places.values()) - _WIDTH / 2 - _MARGIN
    right = max(
        *(x + _WIDTH / 2 + _MARGIN for x, _ in places.values()),
        *(way.label_at[0] + 44 for way in ways),
        0,
    )
    top = -_HEIGHT / 2 - _MARGIN
    return Drawing(left, top, right - left, max(depths.values()) * _ROW - 2 * top, boxes, ways)


def _places(workflow: Workflow, routes: list[list[str]]) -> dict[str, Point]:
    """Each stop goes under its parents, and is pushed aside by its neighbours."""
    steps: nx.DiGraph[str] = nx.DiGraph()
    steps.add_nodes_from(workflow.nodes)
    steps.add_edges_from(step for route in routes for step in itertools.pairwise(route))
    places: dict[str, Point] = {}
    for depth, stops in enumerate(nx.topological_generations(steps)):
        wanted = {s: statistics.fmean([places[p][0] for p in steps.pred[s]] or [0]) for s in stops}
        xs: dict[str, float] = {}
        edge = -float("inf")
        for stop in sorted(stops, key=lambda each: (wanted[each], each not in workflow.nodes)):
            half = (_COLUMN if stop in workflow.nodes else _PASSAGE) / 2
            xs[stop] = max(wanted[stop], edge + half)
            edge = xs[stop] + half
        nodes = [stop for stop in stops if stop in workflow.nodes]
        shift = statistics.fmean(xs[stop] - wanted[stop] for stop in nodes)
        places |= {stop: (round(x - shift), depth * _ROW) for stop, x in xs.items()}
    return places


def _down(stops: list[Point], condition: str) -> Way:
    half = _HEIGHT / 2
    path = f"M{stops[0][0]} {stops[0][1] + half}"
    for (x0, y0), (x1, y1) in itertools.pairwise(stops):
        middle = (y0 + y1) / 2
        path += f" V{y0 + half} C{x0} {middle} {x1} {middle - 6} {x1} {y1 - half - 7}"
    (x0, y0), (x1, y1) = stops[:2]
    return Way(f"{path} v6", condition, ((x0 + x1) / 2 + 6, (y0 + y1) / 2))


def _back(source: Point, target: Point, places: list[Point], number: int) -> Way:
    """Around the right of the boxes that lie between its ends."""
    (x0, y0), (x1, y1) = source, target
    between = (x for x, y in places if y1 <= y <= y0 and x < max(x0, x1) + _COLUMN - 1)
    x = max(between, default=x0) + _WIDTH / 2 + 18 + 9 * (number % 3)
    y0, y1 = y0 + 6, y1 - 6
    path = (
        f"M{x0 + _WIDTH / 2} {y0} H{x - 6} q6 0 6 -6 V{y1 + 6} q0 -6 -6 -6 H{x1 + _WIDTH / 2 + 1}"
    )
    return Way(path, "reloop", (x + 5, y0 - _ROW / 2 - 2))


def _about(node: Node) -> str:
    if isinstance(node, AgentNode):
        steps = f"{node.max_steps} steps" if node.max_steps else ""
        parts = (node.role if node.role != node.id else "agent", node.model, steps)
        return ", ".join(filter(None, parts))
    if isinstance(node, FnNode):
        return node.callable_name or node.command
    if isinstance(node, GateNode):
        if node.evaluator_type == "agent":
            return f"judged by {node.model or 'an agent'}"
        return f"gate: {node.evaluator_command or node.evaluator_type}"
    return f"join: {node.strategy}" if isinstance(node, JoinNode) else "fork"
