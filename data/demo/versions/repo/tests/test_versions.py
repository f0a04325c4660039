import unittest

from versions import Range, Version, best_match, compare, outdated, parse


def allows(requirement, version):
    return Range(requirement).allows(parse(version))


def older(left, right):
    return compare(parse(left), parse(right)) < 0


class VersionTest(unittest.TestCase):
    def test_parse(self):
        self.assertEqual(parse("1.2.3"), Version(1, 2, 3))

    def test_parse_labels(self):
        self.assertEqual(parse("v1.2.3-rc.1+abc"), Version(1, 2, 3, ("rc", "1")))

    def test_parse_line(self):
        self.assertEqual(parse("1.2.3\n"), Version(1, 2, 3))

    def test_parse_rejects_short(self):
        with self.assertRaises(ValueError):
            parse("1.2")

    def test_str(self):
        self.assertEqual(str(Version(1, 0, 4, ("beta", "2"))), "1.0.4-beta.2")

    def test_stable(self):
        self.assertTrue(parse("2.1.0").is_stable())

    def test_first_release_is_stable(self):
        self.assertTrue(parse("1.0.0").is_stable())

    def test_candidate_is_not_stable(self):
        self.assertFalse(parse("2.0.0-rc.1").is_stable())

    def test_bump_major(self):
        self.assertEqual(parse("1.2.3").bump("major"), Version(2, 0, 0))

    def test_bump_minor(self):
        self.assertEqual(parse("1.2.3").bump("minor"), Version(1, 3, 0))

    def test_bump_patch(self):
        self.assertEqual(parse("1.2.3").bump("patch"), Version(1, 2, 4))


class OrderTest(unittest.TestCase):
    def test_numbers(self):
        self.assertTrue(older("1.9.0", "1.10.0"))

    def test_level(self):
        self.assertEqual(compare(parse("1.2.3"), parse("1.2.3+build")), 0)

    def test_prerelease_first(self):
        self.assertTrue(older("1.0.0-rc", "1.0.0"))

    def test_word_labels(self):
        self.assertTrue(older("1.0.0-alpha", "1.0.0-beta"))

    def test_number_labels(self):
        self.assertTrue(older("1.0.0-rc.2", "1.0.0-rc.10"))

    def test_more_labels(self):
        self.assertTrue(older("1.0.0-rc", "1.0.0-rc.1"))


class RangeTest(unittest.TestCase):
    def test_exact(self):
        self.assertTrue(allows("1.2.3", "1.2.3"))

    def test_between(self):
        self.assertTrue(allows(">1.0.0 <2.0.0", "1.5.0"))

    def test_above(self):
        self.assertFalse(allows(">1.0.0 <2.0.0", "2.5.0"))

    def test_at_most(self):
        self.assertTrue(allows("<=1.4.0", "1.4.0"))

    def test_excluded(self):
        self.assertFalse(allows("!=1.4.0", "1.4.0"))

    def test_alternatives(self):
        self.assertTrue(allows("1.0.0 || >=3.0.0", "3.1.0"))

    def test_tilde(self):
        self.assertTrue(allows("~1.2.3", "1.2.9"))

    def test_tilde_limit(self):
        self.assertFalse(allows("~1.2.3", "1.3.0"))

    def test_caret(self):
        self.assertTrue(allows("^1.2.3", "1.9.0"))

    def test_caret_limit(self):
        self.assertFalse(allows("^1.2.3", "2.0.0"))

    def test_caret_before_one(self):
        self.assertFalse(allows("^0.2.3", "0.3.0"))

    def test_named_prerelease(self):
        self.assertTrue(allows(">=1.0.0-alpha", "1.0.0-beta"))

    def test_best_match(self):
        self.assertEqual(best_match("^1.0.0", ["1.1.0", "1.4.0", "2.0.0", "1.2.0"]), "1.4.0")

    def test_best_match_of_open_range(self):
        self.assertEqual(best_match(">=1.0.0", ["1.1.0", "3.0.0", "2.0.0"]), "3.0.0")

    def test_no_match(self):
        self.assertIsNone(best_match("^3.0.0", ["1.1.0"]))

    def test_outdated(self):
        self.assertEqual(
            outdated({"a": "1.0.0", "b": "2.0.0"}, {"a": "1.1.0", "b": "2.0.0"}), ["a"]
        )
