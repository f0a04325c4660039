"""Parsing, rounding and sharing out of amounts. All rounding is that of `divide`."""

from __future__ import annotations

import re
from collections.abc import Sequence

_AMOUNT = re.compile(r"(-?)([0-9][0-9,]*)(?:\.([0-9]{1,2}))?")


def parse_amount(text: str) -> int:
    """Read an amount such as "-1,234.5" as cents, or raise ValueError."""
    match = _AMOUNT.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"not an amount: {text!r}")
    sign, whole, fraction = match.groups("")
    cents = int(whole.replace(",", "")) * 100 + int(fraction.ljust(2, "0"))
    return -cents if sign else cents


def format_amount(cents: int) -> str:
    """Write cents in the form "-1,234.50"."""
    whole, fraction = divmod(abs(cents), 100)
    sign = "-" if cents < 0 else ""
    return f"{sign}{whole:,}.{fraction:02d}"


def divide(amount: int, divisor: int) -> int:
    """Divide by a positive number, rounding to the nearest integer and ties to the even one."""
    if divisor <= 0:
        raise ValueError("divisor must be positive")
    quotient, remainder = divmod(amount, divisor)
    twice = remainder * 2
    if twice > divisor or (twice == divisor and quotient % 2 == 1):
        quotient += 1
    return quotient


def discount(price: int, percent: int, cap: int | None = None) -> int:
    """The price after taking off a rounded percentage, but no more than `cap` cents."""
    saving = divide(price * percent, 100)
    if cap is not None:
        saving = min(saving, cap)
    return price - saving


def net_of_tax(gross: int, percent: int) -> int:
    """The price before tax, given one that includes `percent` tax."""
    return divide(gross * 100, 100 + percent)


def tiered_fee(amount: int, tiers: Sequence[tuple[int, int]]) -> int:
    """A marginal fee, rounded once.

    Tiers are (threshold, percent) pairs in ascending order. Each rate applies to the part of
    the amount between its own threshold and the next one.
    """
    total = 0
    for threshold, percent in reversed(tiers):
        if amount > threshold:
            total += (amount - threshold) * percent
            amount = threshold
    return divide(total, 100)


def allocate(amount: int, weights: Sequence[int]) -> list[int]:
    """Share out an amount in proportion to the weights, without losing a cent.

    Shares are rounded down, and spare cents go to those that lost most by it, earlier shares
    first on a tie. Raises ValueError if a weight is negative or none is positive.
    """
    total = sum(weights)
    if total == 0 or any(weight < 0 for weight in weights):
        raise ValueError("weights must be non-negative and not all zero")
    shares = [amount * weight // total for weight in weights]
    losses = [amount * weight % total for weight in weights]
    order = sorted(range(len(shares)), key=lambda index: -losses[index])
    for index in order[: amount - sum(shares)]:
        shares[index] += 1
    return shares
