import unittest

from routes import CycleError, Graph, cheapest, components, hops, stages, topological_order, within


def town():
    return Graph([("a", "b", 1), ("b", "c", 2), ("a", "c", 7), ("c", "d", 3)])


def links(text):
    return Graph((source, target, 1) for source, target in text.split())


class GraphTest(unittest.TestCase):
    def test_nodes(self):
        self.assertEqual(town().nodes(), ["a", "b", "c", "d"])

    def test_edges(self):
        self.assertEqual(town().edges_from("a"), [("b", 1), ("c", 7)])

    def test_negative_cost(self):
        with self.assertRaises(ValueError):
            Graph([("a", "b", -1)])

    def test_free_edge(self):
        self.assertEqual(Graph([("a", "b", 0)]).edges_from("a"), [("b", 0)])

    def test_parallel_edges(self):
        self.assertEqual(Graph([("a", "b", 2), ("a", "b", 5)]).edges_from("a"), [("b", 2)])

    def test_remove_node(self):
        graph = town()
        graph.remove_node("a")
        self.assertEqual(graph.nodes(), ["b", "c", "d"])

    def test_sinks(self):
        self.assertEqual(town().sinks(), ["d"])

    def test_reverse(self):
        self.assertEqual(town().reverse().edges_from("c"), [("a", 7), ("b", 2)])

    def test_path_cost(self):
        self.assertEqual(town().path_cost(["a", "b", "c", "d"]), 6)

    def test_path_cost_of_one_node(self):
        self.assertEqual(town().path_cost(["a"]), 0)


class SearchTest(unittest.TestCase):
    def test_hops(self):
        self.assertEqual(hops(town(), "a"), {"a": 0, "b": 1, "c": 1, "d": 2})

    def test_hops_from_sink(self):
        self.assertEqual(hops(town(), "d"), {"d": 0})

    def test_hops_round_a_cycle(self):
        self.assertEqual(hops(links("ab bc ca"), "b"), {"b": 0, "c": 1, "a": 2})

    def test_within_one(self):
        self.assertEqual(within(town(), "a", 1), ["b", "c"])

    def test_within_many(self):
        self.assertEqual(within(town(), "b", 9), ["c", "d"])

    def test_cheapest_single_edge(self):
        self.assertEqual(cheapest(town(), "c", "d"), (3, ["c", "d"]))

    def test_cheapest_detour(self):
        self.assertEqual(cheapest(town(), "a", "c"), (3, ["a", "b", "c"]))

    def test_cheapest_to_itself(self):
        self.assertEqual(cheapest(town(), "a", "a"), (0, ["a"]))

    def test_no_route(self):
        self.assertIsNone(cheapest(town(), "d", "a"))


class OrderTest(unittest.TestCase):
    def test_chain(self):
        self.assertEqual(topological_order(links("cb ba")), ["c", "b", "a"])

    def test_diamond(self):
        self.assertEqual(topological_order(links("ab ac bd cd")), ["a", "b", "c", "d"])

    def test_cycle(self):
        with self.assertRaises(CycleError):
            topological_order(links("ab ba"))

    def test_stages(self):
        self.assertEqual(stages(links("ab ac bd cd")), [["a"], ["b", "c"], ["d"]])

    def test_stages_with_shortcut(self):
        self.assertEqual(stages(town()), [["a"], ["b"], ["c"], ["d"]])

    def test_components(self):
        self.assertEqual(components(links("ab cd")), [["a", "b"], ["c", "d"]])

    def test_components_ignore_direction(self):
        self.assertEqual(components(links("ac bc")), [["a", "b", "c"]])
