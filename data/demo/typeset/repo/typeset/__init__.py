"""Plain-text layout: paragraphs, tables and slugs. Every character is one column wide."""

from .layout import align, columns, table
from .names import slugify, unique_slugs
from .text import dedent, expand_tabs, indent, justify, truncate, wrap

__all__ = [
    "align",
    "columns",
    "dedent",
    "expand_tabs",
    "indent",
    "justify",
    "slugify",
    "table",
    "truncate",
    "unique_slugs",
    "wrap",
]
