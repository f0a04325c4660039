"""One HTML file with all that it needs.

Text from records reaches it in two ways only: through a template, which escapes it, or packed as
data, which the script puts into text nodes. The page's own policy forbids every request, and every
script but ours.
"""

import base64
import hashlib
import importlib.metadata
import importlib.util
import itertools
import json
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from evoshard.comparing.wording import points
from evoshard.errors import Refused, counted
from evoshard.reports import wording
from evoshard.reports.charts import MOST_REPOS, Figure
from evoshard.reports.details import details
from evoshard.reports.table import Table
from evoshard.runs.causes import CAUSES
from evoshard.runs.wording import dollars, percent_range
from evoshard.store.files import File

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPTS = ("dom.js", "drawer.js", "table.js", "charts.js", "main.js")
# The browser unpacks only the pack that holds the trial being opened.
_PACK_SIZE = 16


class Page(NamedTuple):
    template: str
    values: Mapping[str, Any]
    figures: Mapping[str, Figure | None]
    """None where there is nothing to draw."""
    table: Table


def write_page(page: Page, out: Path, full: bool) -> None:
    figures = {name: figure for name, figure in page.figures.items() if figure}
    scripts = [_plotly(), "".join(_asset(name) for name in _SCRIPTS)]
    hashes = (base64.b64encode(hashlib.sha256(each.encode()).digest()) for each in scripts)
    data = {"figures": figures, "table": page.table.to_json(), "packSize": _PACK_SIZE}
    parts = (
        _environment()
        .get_template(page.template)
        .generate(
            **page.values,
            figures=figures,
            table=page.table,
            most_repos=MOST_REPOS,
            meanings=CAUSES,
            version=importlib.metadata.version("evoshard"),
            style=Markup(_asset("style.css")),
            scripts=[Markup(each) for each in scripts],
            allowed=" ".join(f"'sha256-{each.decode()}'" for each in hashes),
            data=_packed(data),
            packs=_packs(page.table, full),
        )
    )
    with File(out.parent, out.name).replacing() as file:
        for part in parts:
            file.write(part.encode(errors="replace"))


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=counted,
        dollars=dollars,
        duration=wording.duration,
        number="{:,}".format,
        percent="{:.1%}".format,
        percent_range=percent_range,
        points=points,
        short=wording.one_line,
    )
    return environment


def _packs(table: Table, full: bool) -> Iterator[str]:
    stream = details(table.exhibits, full)
    while pack := list(itertools.islice(stream, _PACK_SIZE)):
        yield _packed(pack)


def _packed(value: object) -> str:
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(zlib.compress(text.encode(), 4)).decode()


def _asset(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _plotly() -> str:
    """The script that the plotly package ships. The package itself is not needed, nor imported."""
    spec = importlib.util.find_spec("plotly")
    if not spec or not spec.origin:
        raise Refused("Reports need the plotly package. Run `pip install plotly`.")
    return (Path(spec.origin).parent / "package_data/plotly.min.js").read_text(encoding="utf-8")
