import unittest
from fractions import Fraction
from itertools import product

from ledger import (
    Book,
    InsufficientFundsError,
    allocate,
    discount,
    divide,
    format_amount,
    net_of_tax,
    parse_amount,
    tiered_fee,
)


class MoneyTest(unittest.TestCase):
    def test_text(self):
        for cents in [*range(-120, 121), 99999, -123456789]:
            self.assertEqual(format_amount(cents), f"{cents / 100:,.2f}")
            self.assertEqual(parse_amount(f"{cents / 100:,.2f}"), cents)
        for text, cents in [("0.5", 50), ("-0.1", -10), ("7", 700), ("1,000.9", 100090)]:
            self.assertEqual(parse_amount(text), cents)
        for text in ("", "-", "1.234", "1.2.3", "--1"):
            self.assertRaises(ValueError, parse_amount, text)

    def test_divide(self):
        for amount, divisor in product([*range(-25, 26), 10**20 + 1], range(1, 9)):
            self.assertEqual(divide(amount, divisor), round(Fraction(amount, divisor)))
        self.assertRaises(ValueError, divide, 1, 0)
        self.assertRaises(ValueError, divide, 1, -2)

    def test_percentages(self):
        for price, percent in product((0, 1, 10, 30, 999, 2500), (0, 5, 19, 100)):
            saving = round(Fraction(price * percent, 100))
            self.assertEqual(discount(price, percent), price - saving)
            for cap in (0, 2, 5000):
                self.assertEqual(discount(price, percent, cap), price - min(cap, saving))
            self.assertEqual(
                net_of_tax(price, percent), round(price / (1 + Fraction(percent, 100)))
            )

    def test_tiered_fee(self):
        rates = [0] * 5 + [30] * 5 + [7] * 15 + [55] * 20
        for amount in range(45):
            expected = round(Fraction(sum(rates[:amount]), 100))
            self.assertEqual(tiered_fee(amount, [(5, 30), (10, 7), (25, 55)]), expected)
        self.assertEqual(tiered_fee(100, []), 0)

    def test_allocate(self):
        for amount, weights in product((-7, 0, 1, 2, 11, 100), product((0, 1, 2, 5), repeat=3)):
            total = sum(weights)
            if total:
                shares = [amount * weight // total for weight in weights]
                while sum(shares) < amount:
                    owed = [amount * w - share * total for w, share in zip(weights, shares)]
                    shares[owed.index(max(owed))] += 1
                self.assertEqual(allocate(amount, weights), shares)
        for weights in ([], [0], [3, -1], [-1, -1]):
            self.assertRaises(ValueError, allocate, 10, weights)


class BookTest(unittest.TestCase):
    def setUp(self):
        self.book = Book()
        self.book.open("b", 100, overdraft=50)
        self.book.open("a", overdraft=10)
        self.book.open("c")

    def histories(self):
        return [self.book.history(name) for name in "abc"]

    def test_limits(self):
        self.assertEqual([self.book.available(name) for name in "abc"], [10, 150, 0])
        self.assertEqual(self.book.overdrawn(), [])
        self.assertRaises(InsufficientFundsError, self.book.transfer, "b", "c", 151)
        self.book.transfer("b", "c", 150)
        self.book.transfer("a", "c", 1)
        self.assertEqual(self.histories(), [[0, -1], [100, -50], [0, 150, 151]])
        self.assertEqual(self.book.available("b"), 0)
        self.assertEqual(self.book.overdrawn(), ["a", "b"])

    def test_failures_change_nothing(self):
        for error, transfer in [
            (ValueError, ("b", "a", 0)),
            (ValueError, ("b", "a", -1)),
            (ValueError, ("b", "b", 5)),
            (KeyError, ("b", "x", 5)),
            (KeyError, ("x", "b", 5)),
            (InsufficientFundsError, ("c", "a", 1)),
        ]:
            self.assertRaises(error, self.book.transfer, *transfer)
            self.assertRaises(error, self.book.batch, [("b", "a", 20), transfer])
            self.assertEqual(self.histories(), [[0], [100], [0]])
        self.assertRaises(ValueError, self.book.open, "b")
        self.assertEqual(self.book.balance("b"), 100)

    def test_batch_runs_in_order(self):
        self.book.batch(iter([("b", "c", 70), ("c", "a", 60)]))
        self.assertEqual(self.histories(), [[0, 60], [100, 30], [0, 70, 10]])

    def test_history_is_a_snapshot(self):
        earlier = self.book.history("b")
        self.book.transfer("b", "a", 1)
        self.assertEqual(earlier, [100])
        self.book.history("b").clear()
        self.assertEqual(self.book.balance("b"), 99)
