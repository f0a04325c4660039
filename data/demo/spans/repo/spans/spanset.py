"""Sets of integers, stored as spans."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from .span import Span


class SpanSet:
    """A mutable set of integers. Iterating gives its maximal non-empty spans in order."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._spans: list[Span] = []
        self._size: int | None = None
        for span in spans:
            self.add(span)

    def __iter__(self) -> Iterator[Span]:
        return iter(self._spans)

    def __contains__(self, point: int) -> bool:
        return any(point in span for span in self._spans)

    def size(self) -> int:
        """The number of integers in the set."""
        if self._size is None:
            self._size = sum(len(span) for span in self._spans)
        return self._size

    def add(self, new: Span) -> None:
        """Put every point of `new` into the set."""
        if not new:
            return
        kept = []
        for span in self._spans:
            if span.end < new.start or new.end < span.start:
                kept.append(span)
            else:
                new = new.hull(span)
        self._spans = sorted([*kept, new])
        self._size = None

    def remove(self, cut: Span) -> None:
        """Take every point of `cut` out of the set; absent points are ignored."""
        kept = []
        for span in self._spans:
            if span.intersect(cut) is None:
                kept.append(span)
                continue
            if span.start < cut.start:
                kept.append(Span(span.start, cut.start))
            if cut.end < span.end:
                kept.append(Span(cut.end, span.end))
        self._spans = kept
        self._size = None

    def union(self, other: SpanSet) -> SpanSet:
        """A new set of the points in either set."""
        result = SpanSet(self)
        for span in other:
            result.add(span)
        return result

    def difference(self, other: SpanSet) -> SpanSet:
        """A new set of the points in this set but not in `other`."""
        result = SpanSet(self)
        for span in other:
            result.remove(span)
        return result

    def gaps(self, window: Span) -> SpanSet:
        """The points of `window` that are not in the set."""
        return SpanSet([window]).difference(self)

    def first_fit(self, length: int, window: Span) -> Span | None:
        """The earliest run of `length` free points within `window`, if there is one."""
        for gap in self.gaps(window):
            if len(gap) >= length:
                return Span(gap.start, gap.start + length)
        return None

    def bounds(self) -> Span | None:
        """The shortest span that covers the set, or None if the set is empty."""
        if not self._spans:
            return None
        return Span(self._spans[0].start, self._spans[-1].end)


def parse_pages(text: str) -> SpanSet:
    """Read a page list such as "1-3, 7", whose ranges include both ends.

    Blank items are skipped. A range that runs backwards raises ValueError.
    """
    pages = SpanSet()
    for item in text.split(","):
        if not item.strip():
            continue
        left, dash, right = item.partition("-")
        first = int(left)
        last = int(right) if dash else first
        if last < first:
            raise ValueError(f"backwards range: {item.strip()}")
        pages.add(Span(first, last + 1))
    return pages


def format_pages(pages: SpanSet) -> str:
    """Write a set as a page list such as "1-3,7"."""
    items = []
    for span in pages:
        last = span.end - 1
        items.append(str(last) if len(span) == 1 else f"{span.start}-{last}")
    return ",".join(items)
