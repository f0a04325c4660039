"""The tables that results display as in a notebook."""

import html
from collections.abc import Iterable, Mapping, Sequence

# MathJax 2 and 3 leave these alone. They would set the text between two prices as a formula.
_NO_MATH = "tex2jax_ignore mathjax_ignore"
_MOST_ROWS = 20


def short_table(
    rows: Sequence[Mapping[str, object]], caption: str, notes: Iterable[str] = ()
) -> str:
    """The first rows as an `html_table`, with lines of text below it."""
    more = [f"and {len(rows) - _MOST_ROWS:,} more rows"] * (len(rows) > _MOST_ROWS)
    lines = "".join(_element("div", note) for note in (*more, *notes))
    if not rows:  # A caption is only as wide as its table.
        return f'<div class="{_NO_MATH}">{_element("div", caption)}{lines}</div>'
    return f'<div class="{_NO_MATH}">{html_table(rows[:_MOST_ROWS], caption)}{lines}</div>'


def html_table(rows: Sequence[Mapping[str, object]], caption: str = "") -> str:
    """A table with a column for each key. All text stays text, and None is an empty cell."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    title = _element("caption", caption) if caption else ""
    head = "".join(_element("th", name) for name in names)
    body = "".join(
        f"<tr>{''.join(_element('td', row.get(name)) for name in names)}</tr>" for row in rows
    )
    return (
        f'<table class="{_NO_MATH}">{title}'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    )


def _element(tag: str, value: object) -> str:
    # A dollar in an element of its own opens no formula, also where the classes are stripped.
    text = html.escape("" if value is None else str(value)).replace("$", "<span>$</span>")
    return f'<{tag} style="text-align: left; white-space: pre-wrap">{text}</{tag}>'
