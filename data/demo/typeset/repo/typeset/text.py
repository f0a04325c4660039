"""Lines and paragraphs."""

from __future__ import annotations


def wrap(text: str, width: int) -> list[str]:
    """Fill lines of at most `width` characters, with single spaces between words.

    A word longer than a line is first cut into pieces of `width`, which then count as words.
    A width below 1 raises ValueError.
    """
    if width < 1:
        raise ValueError("width must be positive")
    words = text.split()
    words = [word[at : at + width] for word in words for at in range(0, len(word), width)]
    lines: list[str] = []
    for word in words:
        if lines and len(lines[-1]) + 1 + len(word) <= width:
            lines[-1] += " " + word
        else:
            lines.append(word)
    return lines


def justify(line: str, width: int) -> str:
    """Widen the gaps between words evenly to reach `width`; odd spaces go to the leftmost gaps.

    Gaps are never narrower than one space, and a lone word is not padded.
    """
    words = line.split()
    gaps = len(words) - 1
    if gaps < 1:
        return "".join(words)
    spaces = max(width - sum(len(word) for word in words), gaps)
    each, extra = divmod(spaces, gaps)
    result = words[0]
    for index, word in enumerate(words[1:]):
        result += " " * (each + 1 if index < extra else each) + word
    return result


def truncate(text: str, width: int, marker: str = "...") -> str:
    """Cut text that is longer than `width` to just that length, ending with the marker.

    If even the marker is too long, the result is as much of the marker as fits.
    """
    if len(text) <= width:
        return text
    keep = max(width - len(marker), 0)
    return (text[:keep] + marker)[:width]


def indent(text: str, prefix: str) -> str:
    """Put `prefix` before every line that is not blank."""
    return "\n".join(prefix + line if line.strip() else line for line in text.split("\n"))


def dedent(text: str) -> str:
    """Remove the leading spaces common to all non-blank lines. Blank lines become empty."""
    lines = text.split("\n")
    depths = [len(line) - len(line.lstrip(" ")) for line in lines if line.strip()]
    margin = min(depths, default=0)
    return "\n".join(line[margin:] if line.strip() else "" for line in lines)


def expand_tabs(line: str, size: int = 8) -> str:
    """Replace each tab in a line by spaces up to the next multiple of `size` columns."""
    result = ""
    for char in line:
        if char == "\t":
            result += " " * (size - len(result) % size)
        else:
            result += char
    return result
