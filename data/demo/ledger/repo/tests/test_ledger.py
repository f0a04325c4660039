import unittest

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

TIERS = [(0, 10), (1000, 5)]


def make_book():
    book = Book()
    book.open("cash", 500)
    book.open("card", 100, overdraft=300)
    return book


class MoneyTest(unittest.TestCase):
    def test_parse(self):
        self.assertEqual(parse_amount("1,234.56"), 123456)

    def test_parse_negative(self):
        self.assertEqual(parse_amount("-3"), -300)

    def test_parse_one_decimal(self):
        self.assertEqual(parse_amount("2.5"), 250)

    def test_parse_rejects_words(self):
        with self.assertRaises(ValueError):
            parse_amount("ten")

    def test_format(self):
        self.assertEqual(format_amount(123405), "1,234.05")

    def test_format_negative(self):
        self.assertEqual(format_amount(-250), "-2.50")

    def test_format_zero(self):
        self.assertEqual(format_amount(0), "0.00")

    def test_divide_down(self):
        self.assertEqual(divide(10, 3), 3)

    def test_divide_up(self):
        self.assertEqual(divide(20, 3), 7)

    def test_tie_rounds_down_to_even(self):
        self.assertEqual(divide(5, 2), 2)

    def test_tie_rounds_up_to_even(self):
        self.assertEqual(divide(7, 2), 4)

    def test_discount(self):
        self.assertEqual(discount(2000, 15), 1700)

    def test_capped_discount(self):
        self.assertEqual(discount(2000, 50, cap=300), 1700)

    def test_net_of_tax(self):
        self.assertEqual(net_of_tax(1200, 20), 1000)

    def test_fee_in_first_tier(self):
        self.assertEqual(tiered_fee(500, TIERS), 50)

    def test_fee_across_tiers(self):
        self.assertEqual(tiered_fee(3000, TIERS), 200)

    def test_allocate_exactly(self):
        self.assertEqual(allocate(100, [1, 3]), [25, 75])

    def test_allocate_spare_cent(self):
        self.assertEqual(allocate(100, [1, 1, 1]), [34, 33, 33])

    def test_allocate_needs_weight(self):
        with self.assertRaises(ValueError):
            allocate(100, [0, 0])


class BookTest(unittest.TestCase):
    def test_opening_balance(self):
        self.assertEqual(make_book().balance("cash"), 500)

    def test_duplicate_account(self):
        with self.assertRaises(ValueError):
            make_book().open("cash")

    def test_available(self):
        self.assertEqual(make_book().available("card"), 400)

    def test_transfer_debits(self):
        book = make_book()
        book.transfer("cash", "card", 200)
        self.assertEqual(book.balance("cash"), 300)

    def test_transfer_credits(self):
        book = make_book()
        book.transfer("cash", "card", 200)
        self.assertEqual(book.history("card"), [100, 300])

    def test_transfer_everything(self):
        book = make_book()
        book.transfer("cash", "card", 500)
        self.assertEqual(book.balance("cash"), 0)

    def test_insufficient_funds(self):
        with self.assertRaises(InsufficientFundsError):
            make_book().transfer("cash", "card", 900)

    def test_negative_transfer(self):
        with self.assertRaises(ValueError):
            make_book().transfer("cash", "card", -5)

    def test_overdrawn(self):
        book = make_book()
        book.transfer("card", "cash", 150)
        self.assertEqual(book.overdrawn(), ["card"])

    def test_batch(self):
        book = make_book()
        book.batch([("cash", "card", 50), ("cash", "card", 25)])
        self.assertEqual(book.balance("card"), 175)

    def test_failed_batch(self):
        book = make_book()
        with self.assertRaises(InsufficientFundsError):
            book.batch([("cash", "card", 50), ("cash", "card", 900)])
        self.assertEqual(book.balance("cash"), 500)
