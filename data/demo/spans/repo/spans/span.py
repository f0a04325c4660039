"""A single interval."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Span:
    """The integers from `start` up to, but not including, `end`."""

    start: int
    end: int

    def __post_init__(self) -> None:
        if self.start > self.end:
            raise ValueError(f"span ends before it starts: {self.start}, {self.end}")

    def __len__(self) -> int:
        return self.end - self.start

    def __contains__(self, point: int) -> bool:
        return self.start <= point < self.end

    def covers(self, other: Span) -> bool:
        """Whether both ends of `other` lie within this span's ends."""
        return self.start <= other.start and other.end <= self.end

    def intersect(self, other: Span) -> Span | None:
        """The points common to both spans, or None if there are none."""
        start = max(self.start, other.start)
        end = min(self.end, other.end)
        return Span(start, end) if start < end else None

    def hull(self, other: Span) -> Span:
        """The shortest span that covers both."""
        return Span(min(self.start, other.start), max(self.end, other.end))

    def pad(self, margin: int) -> Span:
        """This span, extended by `margin` on each side."""
        return Span(self.start - margin, self.end + margin)

    def chunks(self, size: int) -> list[Span]:
        """Consecutive pieces of `size` points, the last maybe shorter. `size` must be positive."""
        if size < 1:
            raise ValueError("size must be positive")
        return [Span(at, min(at + size, self.end)) for at in range(self.start, self.end, size)]


def peak_overlap(spans: Iterable[Span]) -> int:
    """The largest number of the given spans that contain any one point."""
    events = []
    for span in spans:
        events.append((span.start, 1))
        events.append((span.end, -1))
    depth = peak = 0
    for _, change in sorted(events):
        depth += change
        peak = max(peak, depth)
    return peak
