"""Exact money arithmetic and a small account book. Amounts are whole cents."""

from .book import Book, InsufficientFundsError
from .money import allocate, discount, divide, format_amount, net_of_tax, parse_amount, tiered_fee

__all__ = [
    "Book",
    "InsufficientFundsError",
    "allocate",
    "discount",
    "divide",
    "format_amount",
    "net_of_tax",
    "parse_amount",
    "tiered_fee",
]
