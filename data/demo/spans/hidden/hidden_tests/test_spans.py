import unittest
from itertools import combinations_with_replacement, product

from spans import Span, SpanSet, format_pages, parse_pages, peak_overlap

ENDS = list(combinations_with_replacement(range(-2, 4), 2))
SUBSETS = [{n for n in range(5) if mask >> n & 1} for mask in range(32)]


def make(points):
    return SpanSet(Span(n, n + 1) for n in points)


def runs(points):
    starts = sorted(n for n in points if n - 1 not in points)
    ends = sorted(n + 1 for n in points if n + 1 not in points)
    return [Span(a, b) for a, b in zip(starts, ends)]


class SpanTest(unittest.TestCase):
    def test_single_spans(self):
        for a, b in ENDS:
            span = Span(a, b)
            self.assertEqual(len(span), b - a)
            self.assertEqual([n for n in range(-4, 6) if n in span], list(range(a, b)))
            for margin in range(4):
                self.assertEqual(span.pad(margin), Span(a - margin, b + margin))

    def test_pairs(self):
        for (a, b), (c, d) in product(ENDS, repeat=2):
            one, two = Span(a, b), Span(c, d)
            common = runs(set(range(a, b)) & set(range(c, d)))
            self.assertEqual(one.intersect(two), common[0] if common else None)
            self.assertEqual(one.covers(two), a <= c <= d <= b)
            self.assertEqual(one.hull(two), Span(min(a, c), max(b, d)))

    def test_chunks(self):
        for (a, b), size in product(ENDS, range(1, 7)):
            points = list(range(a, b))
            expected = [points[i : i + size] for i in range(0, len(points), size)]
            self.assertEqual(
                [list(range(s.start, s.end)) for s in Span(a, b).chunks(size)], expected
            )

    def test_rejects_bad_arguments(self):
        self.assertRaises(ValueError, Span, 1, 0)
        self.assertRaises(ValueError, Span(0, 3).chunks, 0)
        self.assertRaises(ValueError, Span(0, 3).chunks, -1)

    def test_peak_overlap(self):
        self.assertEqual(peak_overlap([]), 0)
        for ends in product([(0, 1), (0, 4), (1, 2), (1, 3), (2, 2), (3, 4)], repeat=3):
            expected = max(sum(a <= n < b for a, b in ends) for n in range(4))
            self.assertEqual(peak_overlap(Span(*pair) for pair in ends), expected)


class SpanSetTest(unittest.TestCase):
    def test_queries(self):
        for points in SUBSETS:
            found = make(points)
            self.assertEqual(list(found), runs(points))
            self.assertEqual({n for n in range(-1, 7) if n in found}, points)
            self.assertEqual(found.bounds(), Span(min(points), max(points) + 1) if points else None)

    def test_add_and_remove(self):
        for points, (a, b) in product(SUBSETS[::3], ENDS):
            cut = set(range(a, b))
            for method, expected in (("add", points | cut), ("remove", points - cut)):
                found = make(points)
                self.assertEqual(found.size(), len(points))
                getattr(found, method)(Span(a, b))
                self.assertEqual(list(found), runs(expected))
                self.assertEqual(found.size(), len(expected))

    def test_operations_return_new_sets(self):
        for left, right in product(SUBSETS[::5], SUBSETS[::3]):
            for method in ("union", "difference"):
                one, two = make(left), make(right)
                result = getattr(one, method)(two)
                self.assertEqual(list(result), runs(getattr(left, method)(right)))
                result.add(Span(8, 9))
                self.assertEqual((list(one), list(two)), (runs(left), runs(right)))

    def test_gaps_and_first_fit(self):
        for points, (a, b) in product(SUBSETS, [(0, 5), (1, 4), (-1, 7)]):
            free = set(range(a, b)) - points
            found = make(points)
            self.assertEqual(list(found.gaps(Span(a, b))), runs(free))
            for length in (1, 2, 3):
                fits = [Span(n, n + length) for n in free if free >= set(range(n, n + length))]
                self.assertEqual(found.first_fit(length, Span(a, b)), min(fits, default=None))


class PagesTest(unittest.TestCase):
    def test_round_trip(self):
        for points in SUBSETS:
            self.assertEqual(list(parse_pages(format_pages(make(points)))), runs(points))

    def test_normal_form(self):
        self.assertEqual(format_pages(parse_pages("12, 3-3, ,1-2,9-10,20-25")), "1-3,9-10,12,20-25")

    def test_backwards_range(self):
        self.assertRaises(ValueError, parse_pages, "4-3")
        self.assertRaises(ValueError, parse_pages, "9-2")
