"""Names fit for URLs and anchors."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable


def slugify(title: str, limit: int = 60) -> str:
    """The title's lower-case ASCII words, without accents or apostrophes, joined by hyphens.

    The slug is cut to `limit` characters and never begins or ends with a hyphen.
    """
    letters = unicodedata.normalize("NFKD", title.lower())
    plain = "".join(char for char in letters if char != "'" and not unicodedata.combining(char))
    slug = "-".join(re.findall(r"[a-z0-9]+", plain))
    return slug[:limit].rstrip("-")


def unique_slugs(titles: Iterable[str]) -> list[str]:
    """A distinct slug for each title. One already taken gets the first free of -2, -3 and so on."""
    slugs: list[str] = []
    for title in titles:
        base = slug = slugify(title)
        number = 1
        while slug in slugs:
            number += 1
            slug = f"{base}-{number}"
        slugs.append(slug)
    return slugs
