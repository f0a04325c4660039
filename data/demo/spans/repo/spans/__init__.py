"""Half-open integer intervals, and sets made of them."""

from .span import Span, peak_overlap
from .spanset import SpanSet, format_pages, parse_pages

__all__ = ["Span", "SpanSet", "format_pages", "parse_pages", "peak_overlap"]
