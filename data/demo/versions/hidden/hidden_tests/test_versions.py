import operator
import unittest
from itertools import permutations, product

from versions import Range, Version, best_match, compare, outdated, parse

CORES = list(product(range(3), repeat=3))
ASCENDING = """0.0.9 0.9.0 0.10.0 1.0.0-2 1.0.0-11 1.0.0-1a 1.0.0-a 1.0.0-a.3 1.0.0-a.20
1.0.0-a.20.0 1.0.0-a.x 1.0.0-a10 1.0.0-a9 1.0.0-b 1.0.0 1.0.1-a 1.0.1 1.0.10 2.0.0 10.0.0"""


def matching(requirement):
    wanted = Range(requirement)
    return [core for core in CORES if wanted.allows(Version(*core))]


class VersionTest(unittest.TestCase):
    def test_round_trip(self):
        for text in ASCENDING.split():
            for form in ("{}", "v{}", " {}", "{}\n", "\tv{}+b.7 "):
                self.assertEqual(str(parse(form.format(text))), text)

    def test_rejects(self):
        for text in ("", "1.2", "1.2.3.4", "1.2.3-", "1.2.3-a..b", "1.2.3 x", "1. 2.3", "x1.2.3"):
            self.assertRaises(ValueError, parse, text)
        self.assertRaises(ValueError, Version(1, 0, 0).bump, "build")

    def test_stability(self):
        for core in CORES:
            self.assertEqual(Version(*core).is_stable(), core[0] != 0)
            self.assertFalse(Version(*core, ("rc",)).is_stable())

    def test_bump(self):
        for (a, b, c), pre in product(CORES, [(), ("rc", "1")]):
            version = Version(a, b, c, pre)
            self.assertEqual(version.bump("major"), Version(a + 1, 0, 0))
            self.assertEqual(version.bump("minor"), Version(a, b + 1, 0))
            self.assertEqual(version.bump("patch"), Version(a, b, c if pre else c + 1))

    def test_total_order(self):
        for (i, left), (j, right) in product(enumerate(map(parse, ASCENDING.split())), repeat=2):
            order = compare(left, right)
            self.assertEqual((order < 0, order > 0), (i < j, i > j), (left, right))


class RangeTest(unittest.TestCase):
    def test_comparisons(self):
        names = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "=": "eq", "": "eq", "!=": "ne"}
        for (sign, name), base in product(names.items(), CORES[::4]):
            expected = [core for core in CORES if getattr(operator, name)(core, base)]
            self.assertEqual(matching(f"{sign}{Version(*base)}"), expected)

    def test_tilde_and_caret(self):
        for base in CORES:
            for sign, fixed in (("~", 2), ("^", 1 if base[0] else 2 if base[1] else 3)):
                expected = [c for c in CORES if c >= base and c[:fixed] == base[:fixed]]
                self.assertEqual(matching(f"{sign}{Version(*base)}"), expected)

    def test_combinations(self):
        found = matching(">=1.0.0 <1.1.0 !=1.0.1 || 0.0.2||>2.2.1")
        self.assertEqual(found, [(0, 0, 2), (1, 0, 0), (1, 0, 2), (2, 2, 2)])

    def test_unknown_operator(self):
        self.assertRaises(ValueError, Range, "=>1.0.0")

    def test_prereleases(self):
        for requirement, text, expected in [
            ("^1.0.0", "2.0.0-rc.1", False),
            ("^1.0.0", "1.5.0-rc.1", False),
            (">=1.0.0-a", "1.0.0-b", True),
            (">=1.0.0-b", "1.0.0-a", False),
            (">=1.0.0-a", "1.0.1-b", False),
            (">=1.0.0-a", "1.0.1", True),
            ("^0.0.3-a", "0.0.3", True),
            ("<2.0.0 || 1.0.0-a", "1.0.0-b", False),
            ("<2.0.0 || 1.0.0-a", "1.0.0-a", True),
        ]:
            self.assertEqual(Range(requirement).allows(parse(text)), expected, (requirement, text))

    def test_best_match(self):
        for available in permutations(["1.9.0", "v1.10.0", "2.0.0", "1.11.0-rc"]):
            self.assertEqual(best_match("^1.0.0", available), "v1.10.0")
        self.assertEqual(best_match("^1.0.0", ["1.2.0+a", "1.2.0+b"]), "1.2.0+a")
        self.assertEqual(best_match("^1.0.0", ["1.2.0", "1.2.1"]), "1.2.1")
        self.assertIsNone(best_match("^1.0.0", []))

    def test_outdated(self):
        installed = {"z": "1.9.0", "a": "1.0.0-rc", "b": "2.0.0", "c": "1.0.0", "d": "v1.0.0"}
        latest = {"z": "1.10.0", "a": "1.0.0", "b": "1.0.0", "d": "1.0.0", "e": "3.0.0"}
        self.assertEqual(outdated(installed, latest), ["a", "z"])
