import unittest

from typeset import (
    align,
    columns,
    dedent,
    expand_tabs,
    indent,
    justify,
    slugify,
    table,
    truncate,
    unique_slugs,
    wrap,
)


class TextTest(unittest.TestCase):
    def test_wrap(self):
        self.assertEqual(wrap("one two three four", 9), ["one two", "three", "four"])

    def test_wrap_full_line(self):
        self.assertEqual(wrap("ab cd ef", 5), ["ab cd", "ef"])

    def test_wrap_nothing(self):
        self.assertEqual(wrap("  ", 5), [])

    def test_wrap_long_word(self):
        self.assertEqual(wrap("abcdefg", 3), ["abc", "def", "g"])

    def test_justify_evenly(self):
        self.assertEqual(justify("a b c", 7), "a  b  c")

    def test_justify_odd_space(self):
        self.assertEqual(justify("a b c", 8), "a   b  c")

    def test_justify_lone_word(self):
        self.assertEqual(justify("word", 8), "word")

    def test_truncate(self):
        self.assertEqual(truncate("hello world", 8), "hello...")

    def test_truncate_short_text(self):
        self.assertEqual(truncate("hi", 8), "hi")

    def test_truncate_exact_fit(self):
        self.assertEqual(truncate("hello", 5), "hello")

    def test_indent(self):
        self.assertEqual(indent("a\n\nb", "> "), "> a\n\n> b")

    def test_dedent(self):
        self.assertEqual(dedent("  a\n  b"), "a\nb")

    def test_dedent_nested(self):
        self.assertEqual(dedent("  a\n    b"), "a\n  b")

    def test_leading_tab(self):
        self.assertEqual(expand_tabs("\tx", 4), "    x")

    def test_inner_tab(self):
        self.assertEqual(expand_tabs("a\tx", 4), "a   x")


class LayoutTest(unittest.TestCase):
    def test_left(self):
        self.assertEqual(align("ab", 5), "ab   ")

    def test_right(self):
        self.assertEqual(align("ab", 5, ">"), "   ab")

    def test_centre(self):
        self.assertEqual(align("ab", 6, "^"), "  ab  ")

    def test_unknown_alignment(self):
        with self.assertRaises(ValueError):
            align("ab", 6, "?")

    def test_table(self):
        self.assertEqual(table([["a", "bb"], ["ccc", "d"]]), ["a    bb", "ccc  d"])

    def test_table_alignment(self):
        self.assertEqual(table([["a", "1"], ["b", "20"]], "<>"), ["a   1", "b  20"])

    def test_table_header(self):
        self.assertEqual(table([["id"], ["7"]], header=True), ["id", "--", "7"])

    def test_full_columns(self):
        self.assertEqual(columns(["a", "b", "c", "d"], 2), ["a  c", "b  d"])

    def test_one_column(self):
        self.assertEqual(columns(["a", "b"], 1), ["a", "b"])


class NamesTest(unittest.TestCase):
    def test_slug(self):
        self.assertEqual(slugify("Hello, World!"), "hello-world")

    def test_slug_accents(self):
        self.assertEqual(slugify("Crème brûlée"), "creme-brulee")

    def test_slug_apostrophe(self):
        self.assertEqual(slugify("What's new"), "whats-new")

    def test_slug_limit(self):
        self.assertEqual(slugify("abcdef", 4), "abcd")

    def test_distinct_titles(self):
        self.assertEqual(unique_slugs(["One", "Two"]), ["one", "two"])

    def test_repeated_titles(self):
        self.assertEqual(unique_slugs(["Notes", "Notes", "Notes"]), ["notes", "notes-2", "notes-3"])

    def test_numbered_title(self):
        self.assertEqual(unique_slugs(["Act", "Act 2", "Act"]), ["act", "act-2", "act-3"])
