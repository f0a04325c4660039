"""Matching versions against requirements."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from .version import Version, compare, parse


def _expand(term: str) -> list[tuple[str, Version]]:
    """Turn one term of a range into plain comparisons."""
    number = term.lstrip("<>=!^~")
    operator = term[: len(term) - len(number)] or "="
    base = parse(number)
    if operator == "~":
        return [(">=", base), ("<", base.bump("minor"))]
    if operator == "^":
        if base.major > 0:
            limit = base.bump("major")
        elif base.minor > 0:
            limit = base.bump("minor")
        else:
            limit = Version(0, 0, base.patch + 1)
        return [(">=", base), ("<", limit)]
    if operator not in ("<", "<=", ">", ">=", "=", "!="):
        raise ValueError(f"unknown operator: {operator}")
    return [(operator, base)]


def _holds(version: Version, operator: str, bound: Version) -> bool:
    order = compare(version, bound)
    if operator == "<":
        return order < 0
    if operator == "<=":
        return order <= 0
    if operator == ">":
        return order > 0
    if operator == ">=":
        return order >= 0
    if operator == "!=":
        return order != 0
    return order == 0


class Range:
    """A requirement such as ">=1.2.0 <2.0.0 || ^3.1.0".

    A version must meet all terms of at least one `||` alternative. A term is a version after
    <, <=, >, >=, != or an optional =. `~` allows later patches, and `^` allows later versions
    that keep the first non-zero number (the patch, for 0.0.0). A pre-release matches only an
    alternative that names a pre-release with the same three numbers.
    """

    def __init__(self, text: str) -> None:
        self._alternatives = [
            [check for term in part.split() for check in _expand(term)] for part in text.split("||")
        ]

    def allows(self, version: Version) -> bool:
        """Whether `version` meets the requirement."""
        for checks in self._alternatives:
            if version.pre and not any(b.pre and b.core() == version.core() for _, b in checks):
                continue
            if all(_holds(version, operator, bound) for operator, bound in checks):
                return True
        return False


def best_match(requirement: str, available: Iterable[str]) -> str | None:
    """The newest available version that meets the requirement, spelled as it was given.

    The first of several level versions wins. None means that nothing matches.
    """
    wanted = Range(requirement)
    best = None
    for text in available:
        version = parse(text)
        if wanted.allows(version) and (best is None or compare(version, parse(best)) > 0):
            best = text
    return best


def outdated(installed: Mapping[str, str], latest: Mapping[str, str]) -> list[str]:
    """The sorted names of the installed packages for which `latest` lists a newer version."""
    names = []
    for name, current in installed.items():
        if name in latest and compare(parse(current), parse(latest[name])) < 0:
            names.append(name)
    return sorted(names)
