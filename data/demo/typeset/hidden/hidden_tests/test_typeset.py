import unittest
from itertools import product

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
    def test_wrap_is_greedy(self):
        for words, width in product(product(["a", "bc", "defg"], repeat=4), range(4, 10)):
            lines = wrap(" \n".join(words), width)
            self.assertEqual(" ".join(lines), " ".join(words))
            self.assertLessEqual(max(map(len, lines)), width)
            for line, following in zip(lines, lines[1:]):
                self.assertGreater(len(f"{line} {following.split()[0]}"), width)

    def test_wrap_long_words(self):
        self.assertEqual(wrap("a bcdefghij k", 4), ["a", "bcde", "fghi", "j k"])
        self.assertEqual(wrap("abcdef", 3), ["abc", "def"])
        self.assertEqual(wrap("ab c", 1), ["a", "b", "c"])
        self.assertRaises(ValueError, wrap, "", 0)

    def test_justify(self):
        for count, width in product(range(2, 6), range(25)):
            words = ["a", "bcd", "ef", "g", "hi"][:count]
            padded = [word + " " for word in words[:-1]]
            for index in range(width - len(" ".join(words))):
                padded[index % len(padded)] += " "
            self.assertEqual(justify("  ".join(words), width), "".join(padded) + words[-1])
        self.assertEqual(justify("", 4), "")
        self.assertEqual(justify("ab", 4), "ab")

    def test_truncate(self):
        found = [truncate("abcdef", width) for width in range(8)]
        self.assertEqual(found, ["", ".", "..", "...", "a...", "ab...", "abcdef", "abcdef"])
        self.assertEqual(truncate("abcdef", 4, "~"), "abc~")
        self.assertEqual(truncate("abcdef", 4, ""), "abcd")

    def test_indentation(self):
        self.assertEqual(indent(" a\n  \nb\n", "# "), "#  a\n  \n# b\n")
        self.assertEqual(dedent(" \n"), "\n")
        for a, b, c in product(range(4), repeat=3):
            low = min(a, b, c)
            text = f"{' ' * a}x \n\n{' ' * b}y\n \n{' ' * c}z"
            expected = f"{' ' * (a - low)}x \n\n{' ' * (b - low)}y\n\n{' ' * (c - low)}z"
            self.assertEqual(dedent(text), expected)

    def test_tabs(self):
        for chars, size in product(product("x\t", repeat=5), (1, 2, 3, 8)):
            line = "".join(chars)
            self.assertEqual(expand_tabs(line, size), line.expandtabs(size))


class LayoutTest(unittest.TestCase):
    def test_align(self):
        for text, width, how in product(["", "a", "ab", "abc"], range(1, 8), "<>^"):
            self.assertEqual(align(text, width, how), format(text, f"{how}{width}"))

    def test_table(self):
        rows = [["n", "name", "x"], ["100", "a", "yy"]]
        self.assertEqual(table(rows, ">^"), ["  n  name  x", "100   a    yy"])
        self.assertEqual(
            table(rows, header=True), ["n    name  x", "---  ----  --", "100  a     yy"]
        )
        self.assertEqual(table([], header=True), [])

    def test_ragged_table(self):
        rows = [["a"], ["b", "cc", "d"], [], ["eee", "f"]]
        self.assertEqual(table(rows), ["a", "b    cc  d", "", "eee  f"])
        self.assertEqual([len(row) for row in rows], [1, 3, 0, 2])

    def test_columns(self):
        for size, count in product(range(10), range(1, 5)):
            items = list("abcdefghi"[:size])
            height = next(rows for rows in range(10) if rows * count >= size)
            self.assertEqual(
                columns(items, count), ["  ".join(items[n::height]) for n in range(height)]
            )


class NamesTest(unittest.TestCase):
    def test_slugify(self):
        self.assertEqual(slugify(" --Ça n'était_pas 2 ÉTÉS?! "), "ca-netait-pas-2-etes")
        self.assertEqual(slugify("?!"), "")
        found = [slugify("ab c de", limit) for limit in range(8)]
        self.assertEqual(found, ["", "a", "ab", "ab", "ab-c", "ab-c", "ab-c-d", "ab-c-de"])

    def test_unique_slugs(self):
        bases = {"A": "a", "a!": "a", "A 2": "a-2", "A 3": "a-3"}
        for titles in product(bases, repeat=4):
            expected = []
            for base in map(bases.get, titles):
                options = [base] + [f"{base}-{n}" for n in range(2, 6)]
                expected.append(next(slug for slug in options if slug not in expected))
            self.assertEqual(unique_slugs(titles), expected)
