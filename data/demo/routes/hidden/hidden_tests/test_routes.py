import random
import unittest
from itertools import permutations, product

from routes import CycleError, Graph, cheapest, components, hops, stages, topological_order, within

NODES = "abcde"


def samples():
    """Small graphs, every other one acyclic, each with its table of edge costs."""
    rng = random.Random(7)
    for index in range(30):
        rank = {node: rng.random() for node in NODES}
        costs = {
            (a, b): int(rng.random() * 9)
            for a, b in product(NODES, repeat=2)
            if rng.random() < 0.35 and (index % 2 or rank[a] < rank[b])
        }
        graph = Graph((a, b, cost) for (a, b), cost in costs.items())
        for node in NODES:
            graph.add_node(node)
        yield graph, costs


def table(graph):
    return {(a, b): cost for a in graph.nodes() for b, cost in graph.edges_from(a)}


def distances(costs):
    best = {**costs, **{(node, node): 0 for node in NODES}}
    for via, a, b in product(NODES, repeat=3):
        if (a, via) in best and (via, b) in best:
            best[a, b] = min(best.get((a, b), 999), best[a, via] + best[via, b])
    return best


class GraphTest(unittest.TestCase):
    def test_structure(self):
        for graph, costs in samples():
            turned = graph.reverse()
            self.assertEqual(turned.nodes(), list(NODES))
            self.assertEqual(table(turned), {(b, a): cost for (a, b), cost in costs.items()})
            self.assertEqual(table(graph), costs)
            self.assertEqual(graph.sinks(), sorted(set(NODES) - {a for a, _ in costs}))

    def test_remove_node(self):
        for graph, costs in samples():
            graph.remove_node("c")
            self.assertEqual(graph.nodes(), list("abde"))
            graph.add_node("c")
            self.assertEqual(table(graph), {e: cost for e, cost in costs.items() if "c" not in e})

    def test_edge_costs(self):
        for costs in permutations([0, 3, 5]):
            self.assertEqual(table(Graph(("a", "b", cost) for cost in costs)), {("a", "b"): 0})
        self.assertRaises(ValueError, Graph().add_edge, "a", "b", -1)
        self.assertRaises(KeyError, Graph([("a", "b", 1)]).path_cost, ["b", "a"])


class SearchTest(unittest.TestCase):
    def test_hops_and_within(self):
        for graph, costs in samples():
            best = distances(dict.fromkeys(costs, 1))
            for start in NODES:
                expected = {b: n for (a, b), n in best.items() if a == start}
                self.assertEqual(hops(graph, start), expected)
                for limit in range(3):
                    near = sorted(b for b, n in expected.items() if 0 < n <= limit)
                    self.assertEqual(within(graph, start, limit), near)

    def test_hops_with_two_branches(self):
        for text in ("ab ac bd ce ed", "ab ac cd be ed"):
            self.assertEqual(hops(Graph((a, b, 1) for a, b in text.split()), "a")["d"], 2)

    def test_cheapest(self):
        for graph, costs in samples():
            best = distances(costs)
            for start, goal in product(NODES, repeat=2):
                found = cheapest(graph, start, goal)
                if (start, goal) not in best:
                    self.assertIsNone(found)
                    continue
                cost, path = found
                self.assertEqual((cost, path[0], path[-1]), (best[start, goal], start, goal))
                self.assertEqual(sum(costs[edge] for edge in zip(path, path[1:])), cost)
                self.assertEqual(graph.path_cost(path), cost)

    def test_orders(self):
        for graph, costs in samples():
            valid = (
                p for p in permutations(NODES) if all(p.index(a) < p.index(b) for a, b in costs)
            )
            expected = next(valid, None)
            if expected is None:
                self.assertRaises(CycleError, topological_order, graph)
                continue
            self.assertEqual(topological_order(graph), list(expected))
            left, groups = set(NODES), []
            while left:
                groups.append(sorted(left - {b for a, b in costs if a in left}))
                left -= set(groups[-1])
            self.assertEqual(stages(graph), groups)

    def test_components(self):
        for graph, costs in samples():
            best = distances({**costs, **{(b, a): 1 for a, b in costs}})
            groups = {tuple(b for b in NODES if (a, b) in best) for a in NODES}
            self.assertEqual(components(graph), sorted(map(list, groups)))
            self.assertEqual(table(graph), costs)

    def test_empty_graph(self):
        for function in (topological_order, stages, components):
            self.assertEqual(function(Graph()), [])
