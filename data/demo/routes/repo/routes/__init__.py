"""Weighted directed graphs: searches, cheapest routes and build orders."""

from .graph import Graph
from .search import CycleError, cheapest, components, hops, stages, topological_order, within

__all__ = [
    "CycleError",
    "Graph",
    "cheapest",
    "components",
    "hops",
    "stages",
    "topological_order",
    "within",
]
