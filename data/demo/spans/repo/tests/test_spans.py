import unittest

from spans import Span, SpanSet, format_pages, parse_pages, peak_overlap


def make(*pairs):
    return SpanSet(Span(*pair) for pair in pairs)


class SpanTest(unittest.TestCase):
    def test_length(self):
        self.assertEqual(len(Span(2, 7)), 5)

    def test_backwards(self):
        with self.assertRaises(ValueError):
            Span(3, 1)

    def test_contains_start(self):
        self.assertTrue(2 in Span(2, 7))

    def test_excludes_end(self):
        self.assertFalse(7 in Span(2, 7))

    def test_covers_inner(self):
        self.assertTrue(Span(0, 9).covers(Span(2, 4)))

    def test_does_not_cover_overhang(self):
        self.assertFalse(Span(0, 9).covers(Span(5, 12)))

    def test_intersect(self):
        self.assertEqual(Span(0, 5).intersect(Span(3, 8)), Span(3, 5))

    def test_intersect_apart(self):
        self.assertIsNone(Span(0, 2).intersect(Span(4, 8)))

    def test_hull(self):
        self.assertEqual(Span(0, 2).hull(Span(5, 8)), Span(0, 8))

    def test_pad(self):
        self.assertEqual(Span(4, 6).pad(2), Span(2, 8))

    def test_even_chunks(self):
        self.assertEqual(Span(0, 4).chunks(2), [Span(0, 2), Span(2, 4)])

    def test_short_last_chunk(self):
        self.assertEqual(Span(0, 5).chunks(3), [Span(0, 3), Span(3, 5)])

    def test_peak_of_nested(self):
        self.assertEqual(peak_overlap([Span(0, 9), Span(1, 5), Span(2, 3)]), 3)

    def test_peak_of_chain(self):
        self.assertEqual(peak_overlap([Span(0, 3), Span(2, 6), Span(5, 9)]), 2)


class SpanSetTest(unittest.TestCase):
    def test_sorts(self):
        self.assertEqual(list(make((5, 6), (0, 2))), [Span(0, 2), Span(5, 6)])

    def test_merges_overlapping(self):
        self.assertEqual(list(make((0, 4), (2, 6))), [Span(0, 6)])

    def test_merges_touching(self):
        self.assertEqual(list(make((0, 3), (3, 6))), [Span(0, 6)])

    def test_contains(self):
        self.assertTrue(1 in make((0, 2), (5, 6)))

    def test_does_not_contain(self):
        self.assertFalse(3 in make((0, 2), (5, 6)))

    def test_size(self):
        self.assertEqual(make((0, 2), (5, 8)).size(), 5)

    def test_size_follows_removal(self):
        points = make((0, 10))
        self.assertEqual(points.size(), 10)
        points.remove(Span(0, 4))
        self.assertEqual(points.size(), 6)

    def test_remove_middle(self):
        points = make((0, 10))
        points.remove(Span(3, 5))
        self.assertEqual(list(points), [Span(0, 3), Span(5, 10)])

    def test_union(self):
        self.assertEqual(list(make((0, 2)).union(make((1, 5)))), [Span(0, 5)])

    def test_difference(self):
        self.assertEqual(list(make((0, 5)).difference(make((3, 9)))), [Span(0, 3)])

    def test_gaps(self):
        self.assertEqual(list(make((2, 4)).gaps(Span(0, 6))), [Span(0, 2), Span(4, 6)])

    def test_first_fit_skips_small_gap(self):
        self.assertEqual(make((1, 4)).first_fit(2, Span(0, 9)), Span(4, 6))

    def test_first_fit_exact(self):
        self.assertEqual(make((2, 4)).first_fit(2, Span(0, 9)), Span(0, 2))

    def test_bounds(self):
        self.assertEqual(make((1, 2), (6, 9)).bounds(), Span(1, 9))


class PagesTest(unittest.TestCase):
    def test_parse_range(self):
        self.assertEqual(list(parse_pages("2-4")), [Span(2, 5)])

    def test_parse_list(self):
        self.assertEqual(list(parse_pages("1, 7,")), [Span(1, 2), Span(7, 8)])

    def test_format_range(self):
        self.assertEqual(format_pages(make((1, 4))), "1-3")

    def test_format_single(self):
        self.assertEqual(format_pages(make((7, 8))), "7")
