"""Accounts and the transfers between them."""

from __future__ import annotations

from collections.abc import Iterable


class InsufficientFundsError(Exception):
    """A transfer would take an account beyond its overdraft."""


class Book:
    """A set of named accounts. Naming an unknown account raises KeyError.

    An operation that raises changes nothing.
    """

    def __init__(self) -> None:
        self._history: dict[str, list[int]] = {}
        self._overdrafts: dict[str, int] = {}

    def open(self, name: str, balance: int = 0, overdraft: int = 0) -> None:
        """Add an account that may fall as low as `-overdraft`. A used name raises ValueError."""
        if name in self._history:
            raise ValueError(f"account exists: {name}")
        self._history[name] = [balance]
        self._overdrafts[name] = overdraft

    def balance(self, name: str) -> int:
        """What the account holds now."""
        return self._history[name][-1]

    def history(self, name: str) -> list[int]:
        """A snapshot of every balance that the account has had, oldest first."""
        return list(self._history[name])

    def available(self, name: str) -> int:
        """The most that the account can pay out."""
        return self.balance(name) + self._overdrafts[name]

    def transfer(self, source: str, target: str, amount: int) -> None:
        """Move a positive amount between two different accounts, or raise ValueError."""
        if amount <= 0 or source == target:
            raise ValueError("a transfer needs a positive amount and two accounts")
        if amount > self.available(source):
            raise InsufficientFundsError(source)
        debited = self.balance(source) - amount
        credited = self.balance(target) + amount
        self._history[source].append(debited)
        self._history[target].append(credited)

    def batch(self, transfers: Iterable[tuple[str, str, int]]) -> None:
        """Make several (source, target, amount) transfers in order."""
        saved = {name: list(balances) for name, balances in self._history.items()}
        try:
            for source, target, amount in transfers:
                self.transfer(source, target, amount)
        except Exception:
            self._history = saved
            raise

    def overdrawn(self) -> list[str]:
        """The sorted names of the accounts below zero."""
        return sorted(name for name in self._history if self.balance(name) < 0)
