"""Parsing, printing and ordering of versions."""

from __future__ import annotations

import re
from dataclasses import dataclass

_LABELS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = re.compile(rf"v?([0-9]+)\.([0-9]+)\.([0-9]+)(?:-({_LABELS}))?(?:\+{_LABELS})?")


@dataclass(frozen=True)
class Version:
    """A version. `pre` holds the dot-separated labels of a pre-release."""

    major: int
    minor: int
    patch: int
    pre: tuple[str, ...] = ()

    def __str__(self) -> str:
        text = f"{self.major}.{self.minor}.{self.patch}"
        return f"{text}-{'.'.join(self.pre)}" if self.pre else text

    def core(self) -> tuple[int, int, int]:
        """The major, minor and patch numbers."""
        return (self.major, self.minor, self.patch)

    def is_stable(self) -> bool:
        """Whether this is a final release, 1.0.0 or later."""
        return self.major >= 1 and not self.pre

    def bump(self, part: str) -> Version:
        """Increase "major", "minor" or "patch", zero the lower parts and drop any labels.

        The patch bump of a pre-release is the release that it leads up to.
        """
        if part == "major":
            return Version(self.major + 1, 0, 0)
        if part == "minor":
            return Version(self.major, self.minor + 1, 0)
        if part == "patch":
            step = 0 if self.pre else 1
            return Version(self.major, self.minor, self.patch + step)
        raise ValueError(f"unknown part: {part}")


def parse(text: str) -> Version:
    """Read a version or raise ValueError. Outer space, a leading v and +build are ignored."""
    match = _VERSION.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"not a version: {text!r}")
    major, minor, patch, labels = match.groups()
    pre = tuple(labels.split(".")) if labels else ()
    return Version(int(major), int(minor), int(patch), pre)


def compare(left: Version, right: Version) -> int:
    """Negative, zero or positive as `left` is older than, level with or newer than `right`.

    A pre-release is older than its release. Labels compare in turn: numbers by value, words
    as text, numbers before words. If all shared labels tie, the longer list is newer.
    """
    for ours, theirs in zip(left.core(), right.core()):
        if ours != theirs:
            return ours - theirs
    if not left.pre or not right.pre:
        return len(right.pre) - len(left.pre)
    for first, second in zip(left.pre, right.pre):
        order = _compare_labels(first, second)
        if order:
            return order
    return len(left.pre) - len(right.pre)


def _compare_labels(first: str, second: str) -> int:
    if first.isdigit() and second.isdigit():
        return int(first) - int(second)
    if first.isdigit() != second.isdigit():
        return -1 if first.isdigit() else 1
    return (first > second) - (first < second)
