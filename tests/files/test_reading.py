import codecs
import gzip
import json
import os
import pickle
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evoshard import Refused
from evoshard.files.rows import read_rows
from evoshard.files.settings import read_yaml
from evoshard.files.text import read_patch, read_text
from evoshard.suites.ids import read_ids
from tests.support import write

ROWS = [{"instance_id": "a", "text": "é\u2028\r\n"}, {"instance_id": "b", "text": None}]
FORMS = {
    "lines": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS),
    "list": json.dumps(ROWS, indent=2),
    "by id": json.dumps({row["instance_id"]: {"text": row["text"]} for row in ROWS}, indent=2),
    "by column": json.dumps({key: {n: r[key] for n, r in enumerate(ROWS)} for key in ROWS[0]}),
    "lists by column": json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]}, indent=2),
}
ID_LISTS = FORMS | {
    "plain": "a\nb\n",
    "comments": "# mine, all mine\nInstance_ID\na # first\n\n# b, c\nb\na\n",
    "one line": '"a", "b"',
    "bullets": "- a\n- b\n",
    "JSON": '# mine\n["a",\n"b"]',
    "Python": "['a', 'b']\n",
    "a named list": '{"total": 2, "ids": ["a", "b"]}',
    "CSV": ',status,instance_id,note\n0,ok,a,"one, #1\ntwo"\n,,,\n1,ok,b,\n',
    "a spreadsheet": "Failed last night;\n;\nInstance ID;id\na;1\nb;2\n",
    "tabs": "id\tstatus\na\tok\nb\tok\n",
    "joined": "a\n\ufeffinstance_id\nb\n",
}
SAVINGS = {
    "plain": str.encode,
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines and spaces": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
    "in a code fence": lambda text: f"```text\n{text}\n```\n".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", FORMS)
def test_rows_read_the_same_however_they_were_saved(form, saving):
    path = write("ROWS.JSON", SAVINGS[saving](FORMS[form]))
    assert [row.fields for row in read_rows(path)] == ROWS


@pytest.mark.parametrize("form", ID_LISTS)
def test_ids_read_the_same_however_they_were_saved(form):
    for saving in SAVINGS.values():
        assert read_ids(write("ids", saving(ID_LISTS[form]))) == ["a", "b"]


def test_parquet_is_known_by_its_content():
    pq.write_table(pa.Table.from_pylist(ROWS), "download")
    assert [row.fields for row in read_rows(Path("download"))] == ROWS
    assert read_ids(Path("download")) == ["a", "b"]


def test_json_holds_ids_that_text_cannot():
    assert read_ids(write("ids.json", '["task one", 1.10, 7]')) == ["task one", "1.10", "7"]


def test_ids_can_come_through_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, b'[{"instance_id": "a"}]')
    os.close(writing)
    assert read_ids(Path(f"/dev/fd/{reading}")) == ["a"]
    os.close(reading)


def test_a_number_in_a_table_keeps_its_spelling_and_its_value():
    [row] = read_rows(write("t.jsonl", '{"version": 3.10, "model_patch": NaN}'))
    version = pickle.loads(pickle.dumps(row.fields["version"]))
    assert (str(version), version, row.fields["model_patch"]) == ("3.10", 3.1, None)


def test_columns_are_found_in_any_case_and_a_mistyped_one_is_not_read_as_empty():
    columns = ["instance_id", "FAIL_TO_PASS", "PASS_TO_PASS"]
    path = write("t.jsonl", '{"Instance ID": "a", "pass_to_pass": [], "FAIL_TO_FAIL": []}')
    assert list(read_rows(path, columns)[0].fields) == [*columns[::2], "FAIL_TO_FAIL"]
    with pytest.raises(Refused, match=r"line 1: PASS_TO_PAS .*did you mean PASS_TO_PASS"):
        read_rows(write(path, '{"instance_id": "a", "PASS_TO_PAS": []}'), columns)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_patch_keeps_its_bytes_but_for_the_encoding_of_a_shell(encoding):
    patch = "--- a/é\n+++ b/é\n@@ -1 +1 @@\n-x\r\n+y\r\n"
    assert read_patch(write("fix.patch", patch.encode(encoding))) == patch.encode()
    assert read_patch(write("fix.patch", b"+\xe9\n")) == b"+\xe9\n"


@pytest.mark.parametrize("saving", SAVINGS)
def test_yaml_keeps_versions_as_written(saving):
    path = write("c.yaml", SAVINGS[saving]("version: 3.10\t\nid: no\nnothing:\n---\n"))
    assert read_yaml(path) == {"version": "3.10", "id": "no", "nothing": None}


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (read_rows, b'{"a": 1}\n\n{"a": ', "line 3: not valid JSON"),
        (read_rows, b'[{"a": 1}\n{"a": 2}]', "line 2: not valid JSON"),
        (read_rows, b'{"a": 1}\n[1]', "line 2: this is not a JSON object"),
        (read_rows, b'{"a": {"instance_id": "b"}}', "key is a but the instance_id is b"),
        (read_rows, b"[" * 100_000, "nested more than 100 deep"),
        (read_rows, b'{"a": 1}\n{"a": "\xe9"}', "line 2: this is not UTF-8"),
        (read_yaml, b"a: 1\na: 2\n", "line 2.*a is set twice"),
        (read_yaml, b"a: 1\n\tb: 2\n", "line 2: not valid YAML"),
        (read_yaml, b"- a\n", "holds no settings"),
        (read_yaml, b"a: !!python/name:os.system\n", "not valid YAML"),
        (read_yaml, b"a: 1\n\tb: 2\n", "Indent with spaces"),
        (read_yaml, "a:\n\xa0\xa0b: 2\n", "line 2.*no-break space"),
        (read_yaml, rb'a: "C:\Users"', "line 1.*backslashes in single quotes"),
        (read_yaml, "a:\xa01\nb: 2\n", "no-break space after it"),
        (read_rows, b'{"a": 1,\n}', "A comma has nothing after it"),
        (read_yaml, b"a: Fix: it\n", "quote a value"),
        (read_yaml, b"a: 1\n---\nb: 2\n", "several documents"),
        (read_yaml, b"a: !!int [1]\n", "not valid YAML"),
        (read_yaml, b"a: 1\x01\n", "control characters"),
        (read_rows, b'{"a": 1, "a": 2}', "line 1: a is set twice"),
        (read_rows, b'{"instance_id": ["a", "b"], "text": ["x"]}', "one value for each"),
        (read_rows, b"instance_id,model_patch\na,\n", "looks like CSV"),
        (read_rows, b'"instance_id","model_patch"\n', "looks like CSV"),
        (read_rows, b"<!DOCTYPE html>", "looks like a web page"),
        (read_rows, b"{'a': 1}", "Python's notation"),
        (read_rows, gzip.compress(b"{}", mtime=0), "is compressed"),
        (read_rows, b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (read_ids, b"PK\x03\x04", "office document"),
        (read_ids, "a\nb".encode("utf-16")[:-1], "line 2: this is not UTF-16"),
        (read_ids, b"# nothing\n", "holds no ids"),
        (read_ids, b"a,resolved\nb,resolved\n", "2 columns, and none is headed instance_id"),
        (read_ids, b"a,ok\nid,status\nb,ok\n", "the header is on line 2"),
        (read_ids, b"issue,id\n#12,a\n", "line 2: this could be a comment"),
        (read_ids, b"id,task_id\n1,a\n", "2 columns that may hold the ids"),
        (read_ids, b"id,status\na,ok\n,ok\n", "line 3: the column id"),
        (read_ids, b'id,note\na,"open\nb,\n', "line 3: not valid CSV"),
        (read_ids, b'{"resolved_ids": ["a"], "error_ids": []}', "several lists"),
        (read_ids, b'["a", null]', "item 2: there is no instance_id"),
        (read_ids, b'["a", "b', "not valid JSON"),
    ],
)
def test_bad_content_is_refused_with_its_file_and_place(reader, content, message):
    with pytest.raises(Refused, match=f"input.*{message}"):
        reader(write("input", content))


def test_missing_and_cut_files_are_refused():
    with pytest.raises(Refused, match="gone does not exist"):
        read_text(Path("gone"))
    with pytest.raises(Refused, match="not a whole Parquet file"):
        read_rows(write("t.parquet", b"PAR1 cut"))
