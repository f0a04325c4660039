import codecs
import json
from pathlib import Path

import pytest

from evoshard import Refused
from evoshard.files.rows import read_rows
from evoshard.files.settings import read_yaml
from evoshard.files.text import read_text
from evoshard.suites.ids import read_ids
from tests.support import write

ROWS = [{"instance_id": "a", "text": "é\u2028\r\n"}, {"instance_id": "b", "text": None}]
FORMS = {
    "lines": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS),
    "list": json.dumps(ROWS, indent=2),
    "by id": json.dumps({row["instance_id"]: {"text": row["text"]} for row in ROWS}, indent=2),
}
SAVINGS = {
    "plain": str.encode,
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines and spaces": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", FORMS)
def test_rows_read_the_same_however_they_were_saved(form, saving):
    path = write("ROWS.JSON", SAVINGS[saving](FORMS[form]))
    assert [row.fields for row in read_rows(path)] == ROWS


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize(
    "text", ["a\nb\n", "# mine\nInstance_ID\na # first\n\nb\na\n", '["a",\n"b"]', '"a", "b"']
)
def test_ids_read_the_same_however_they_were_saved(text, saving):
    assert read_ids(write("ids.txt", SAVINGS[saving](text))) == ["a", "b"]


@pytest.mark.parametrize("saving", SAVINGS)
def test_yaml_keeps_versions_as_written(saving):
    path = write("c.yaml", SAVINGS[saving]("version: 3.10\nid: no\nnothing:\n"))
    assert read_yaml(path) == {"version": "3.10", "id": "no", "nothing": None}


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (read_rows, b'{"a": 1}\n\n{"a": ', "line 3: not valid JSON"),
        (read_rows, b'[{"a": 1}\n{"a": 2}]', "line 2: not valid JSON"),
        (read_rows, b'{"a": 1}\n[1]', "line 2: this is not a JSON object"),
        (read_rows, b'{"a": {"instance_id": "b"}}', "key is a but the instance_id is b"),
        (read_rows, b"[" * 100_000, "too deeply nested"),
        (read_rows, b'{"a": 1}\n{"a": "\xe9"}', "line 2: this is not UTF-8"),
        (read_yaml, b"a: 1\na: 2\n", "line 2.*a is set twice"),
        (read_yaml, b"a: 1\n\tb: 2\n", "line 2: not valid YAML"),
        (read_yaml, b"- a\n", "holds no settings"),
        (read_yaml, b"a: !!python/name:os.system\n", "not valid YAML"),
        (read_ids, b"# nothing\n", "holds no ids"),
    ],
)
def test_bad_content_is_refused_with_its_file_and_place(reader, content, message):
    with pytest.raises(Refused, match=f"input.*{message}"):
        reader(write("input", content))


def test_missing_cut_and_oversized_files_are_refused():
    with pytest.raises(Refused, match="gone does not exist"):
        read_text(Path("gone"))
    with pytest.raises(Refused, match="not a whole Parquet file"):
        read_rows(write("t.parquet", b"PAR1 cut"))
    with Path("huge").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(Refused, match="larger than the limit"):
        read_text(Path("huge"))
