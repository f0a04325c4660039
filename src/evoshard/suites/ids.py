"""Lists of instance ids."""

import re
from pathlib import Path

from evoshard.errors import Refused
from evoshard.files.rows import read_json
from evoshard.files.text import read_text
from evoshard.suites.base import Instance, Suite


def read_ids(path: Path) -> list[str]:
    """Read a JSON list, or ids set apart by lines, spaces or commas. Repeats count once.

    In text, `#` starts a comment, and a first word `instance_id` or `id` is a header.
    """
    text = read_text(path)
    if text.lstrip().startswith("["):
        ids = read_json(path)
        if not all(isinstance(each, str) for each in ids):
            raise Refused(f'{path} is not a list of ids. Write it as ["a", "b"], or one id a line.')
    else:
        ids = re.findall(r"[^\s,;\"'\ufeff]+", re.sub(r"#.*", "", text))
        if ids and ids[0].lower() in ("instance_id", "id"):
            del ids[0]
    if not ids:
        raise Refused(f"{path} holds no ids. List one a line, or leave out --ids to take all.")
    return list(dict.fromkeys(ids))


def chosen(suite: Suite, ids: Path | None) -> list[Instance]:
    """The instances that an id file names, or all of them if there is no file."""
    return suite.select(read_ids(ids) if ids else None, ids)
