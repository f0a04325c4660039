import csv
import gzip
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evoshard
from evoshard import Refused
from evoshard.agents.predictions import read_predictions
from evoshard.api.exchange import export
from evoshard.exchange.patches import is_utf8, portable
from evoshard.runs.folder import RunFolder
from evoshard.trial.records import Record
from tests.exchange.support import logs, output, report, row
from tests.support import (
    BROKEN,
    FIX,
    FIXING,
    WRONG,
    diff,
    predictions,
    read_lines,
    records,
    run_plainly,
    statuses,
    write,
    write_lines,
)

HANGS = diff(BROKEN, BROKEN + "import time; time.sleep(60)\n")
LATIN = diff(BROKEN, BROKEN.replace("a - b", "a + b  # caf\udce9"))


@pytest.fixture
def every_status(project):
    tasks = project.tasks(*"abcdf", {"id": "../e", "test_command": "python check.py"})
    patches = {"a": FIX, "b": WRONG, "c": "", "d": "nonsense\n", "../e": HANGS, "f": LATIN}
    run_plainly(tasks=tasks, agent=predictions("p.jsonl", patches, "org/m"), timeout=2, out="run")
    assert len(set(statuses("run").values())) == 5
    return tasks


def rewrite(folder, **changes):
    """Give every record of a finished folder these values."""
    rows = [Record(**each | changes) for each in records(folder)]
    RunFolder(Path(folder)).save_result(rows)


def test_an_export_imports_to_the_same_records(every_status, caplog):
    exported = export("run", "out")
    assert "will call it an error: f." in caplog.text
    assert {path.name for path in Path().iterdir()} == {"project", "cache", "p.jsonl", "run", "out"}
    evoshard.import_results("out", every_status, "back")
    assert records("back") == records("run")
    assert evoshard.merge(["back"], "merged").unchecked == ()
    for record in records("run"):
        if record["log_path"]:
            logged = [Path(each, record["log_path"]).read_bytes() for each in ("run", "back")]
            assert logged[0] == logged[1]

    # The official files alone hold each status and each byte of the patches.
    Path("out/evoshard.json").unlink()
    export("run", "entry", leaderboard=True)
    assert {path.name for path in Path("entry").iterdir()} == {"all_preds.jsonl", "logs"}
    assert json.loads(Path("entry/logs/a/report.json").read_text())["a"]["resolved"]
    names = {path.name for path in Path("entry/logs/b").iterdir()}
    assert names == {"patch.diff", "report.json", "test_output.txt.gz"}
    for source in ("out", "entry"):
        evoshard.import_results(source, every_status, f"{source}-back")
        for ours, read in zip(records("run"), records(f"{source}-back"), strict=True):
            assert all(
                ours[k] == read[k] for k in ("instance_id", "agent", "status", "patch", "flags")
            )
    read = read_predictions(exported.predictions[0])
    assert {k: v.patch for k, v in read.items()} == {
        r["instance_id"]: r["patch"] for r in records("run")
    }


def test_repeats_of_a_merged_run_get_a_folder_each_and_come_back(project):
    tasks = project.tasks("a", "b")
    for index in range(2):
        where = {"shards": 2, "only_shard": index, "out": f"s{index}"}
        run_plainly(tasks=tasks, agent=f"cmd:{FIXING} # ../..", repeats=2, **where)
    evoshard.merge(["s0", "s1"], "merged")
    exported = export("merged", "out")
    assert [str(each.parent) for each in exported.reports] == ["out/repeat-0", "out/repeat-1"]
    assert [len(read_lines(each)) for each in exported.predictions] == [2, 2]
    evoshard.import_results("out", tasks, "back")
    for ours, read in zip(records("merged"), records("back"), strict=True):
        paths = [name for name in ours if name.endswith("_path") and ours[name]]
        assert "trajectory_path" in paths
        for name in paths:
            assert (
                Path("merged", ours.pop(name)).read_text()
                == Path("back", read.pop(name)).read_text()
            )
        assert ours == read
    assert evoshard.import_results("out/repeat-1", tasks, "one").total == 2

    export("s0", "half")
    evoshard.import_results("half", tasks, "s0-back")
    assert evoshard.merge(["s0-back", "s1"], "whole").unchecked == ()


def test_the_official_files_win_over_the_extras(tasks, caplog):
    logs("in/a", FIX, True)
    evoshard.import_results("in", tasks, "old", name="m")
    rewrite("old", cost_usd=1.5)
    [folder] = export("old", "out").logs
    log = folder / "a/test_output.txt"
    log.write_text(log.read_text().replace("PASSED", "FAILED"))
    summary = evoshard.import_results("out", tasks, "back")
    assert (summary.resolve_rate, summary.cost_usd) == (0, 1.5)
    assert "changed since the export" in caplog.text


def test_the_official_tools_read_an_export_as_we_do(tasks, monkeypatch):
    from swebench.harness.grading import get_eval_report
    from swebench.harness.reporting import make_run_report
    from swebench.harness.utils import get_predictions_from_file, make_test_spec

    logs("in/a", FIX, True)
    logs("in/b", WRONG, False)
    write("in/b/test_output.txt", b"\xff\n" + Path("in/b/test_output.txt").read_bytes())
    logs("in/c", "nonsense\n", harness_log=">>>>> Patch Apply Failed")
    logs("in/d", "")
    evoshard.import_results("in", tasks, "old", name="org/model")
    export("old", "out")
    monkeypatch.chdir("out")
    given = {p["instance_id"]: p for p in get_predictions_from_file("predictions.jsonl", "", "")}
    made = make_run_report(given, list(map(row, "abcdef")), "evoshard", report_dir="theirs")
    assert json.loads(Path(made.name).read_text()).items() <= json.loads(made.read_text()).items()
    for each in "ab":
        folder = Path("logs/run_evaluation/evoshard/org__model", each)
        log = folder / "test_output.txt"
        theirs = get_eval_report(make_test_spec(row(each)), given[each], log, True)[each]
        del theirs["infra_failure"]
        assert json.loads((folder / "report.json").read_text()) == {each: theirs}


def test_a_submission_regrades_to_our_verdicts_as_the_leaderboard_does_it(tasks):
    from swebench.harness.grading import get_eval_report
    from swebench.harness.utils import make_test_spec

    new_file = b"diff --git a/n b/n\nnew file mode 100644\n--- /dev/null\n+++ b/n\n@@ -0,0 +1 @@\n"
    logs("in/a", new_file + b"+caf\xe9\n" + FIX.encode(), True)
    logs("in/b", WRONG, False)
    logs("in/c", FIX, test_output=output(True), harness_log="Test timed out after 9 seconds.")
    evoshard.import_results("in", tasks, "old", name="m")
    export("old", "entry", leaderboard=True)
    for record in records("old"):
        name = record["instance_id"]
        folder = Path("entry/logs", name)
        log = write("log", gzip.decompress((folder / "test_output.txt.gz").read_bytes()))
        given = {"instance_id": name, "model_patch": (folder / "patch.diff").read_text("utf-8")}
        theirs = get_eval_report(make_test_spec(row(name)), given, log, False)
        assert theirs[name]["resolved"] == record["resolved"] == (name == "a")
    export("old", "out")
    evoshard.import_results("out", tasks, "back")
    assert records("back") == records("old")


def test_a_bare_report_exports_as_a_report_and_invents_no_predictions(tasks, cli):
    stated = report("r.json", {"a": "resolved", "b": "error", "c": "empty_patch"})
    evoshard.import_results(stated, tasks, "old")
    assert "no prediction for 2 trials" in cli("export", "old", "--out", "out").err
    assert not Path("out/predictions.jsonl").exists()
    evoshard.import_results("out", tasks, "back")
    assert records("back") == records("old")
    assert "holds no patches" in cli("export", "old", "--out", "x", "--leaderboard").err
    assert "never overwritten" in cli("export", "old", "--out", "out").err
    other = write_lines("other.jsonl", [row("a")])
    assert "not made with" in cli("export", "old", "--out", "x", "--tasks", other).err


def test_an_unfinished_run_is_not_exported(project):
    run_plainly(tasks=project.tasks(), agent="empty", out="run")
    Path("run/records.parquet").unlink()
    with pytest.raises(Refused, match="not finished"):
        export("run", "out")


def test_records_cannot_put_other_files_into_an_export(tasks, caplog):
    logs("in/a", FIX, True)
    evoshard.import_results("in", tasks, "old")
    rewrite("old", log_path=f"../{write('private', 'not a log')}")
    [folder] = export("old", "out").logs
    assert not (folder / "a/test_output.txt").exists()
    assert "test output of 1 trial is not at hand" in caplog.text


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("\t@SUM(A1)", "' @SUM(A1)"),
        ("-2+3", "'-2+3"),
        ('x;"+1\r\n=2', "x;'\"+1 =2"),
        ("1.10", "'1.10"),
        ("café, 1.1", "café, 1.1"),
        ("x" * 40_000, "x" * 32_000 + "…"),
    ],
    ids=range(7),
)
def test_text_stays_text_in_the_csv(tasks, text, cell):
    evoshard.import_results(report("r.json", {"a": "resolved"}), tasks, "old")
    rewrite("old", detail=text, failed_tests=[text])
    with export("old", "out").table.open(encoding="utf-8-sig", newline="") as file:
        [read] = csv.DictReader(file)
    assert (read["detail"], read["failed_tests"]) == (cell, cell)
    assert (read["instance_id"], read["reward"], read["cost_usd"]) == ("a", "1.0", "")


@settings(max_examples=15)
@given(st.lists(st.sampled_from([b"\n", b"\r\n", b"+", b"\\ ", b"\xe9"]) | st.binary(max_size=80)))
def test_a_new_file_that_is_not_utf8_becomes_a_patch_that_is(parts):
    content = (b"\xff" + b"".join(parts)).replace(b"\0", b"")
    folder = Path(tempfile.mkdtemp(dir="."))
    write(folder / "new file", content)
    command = ["git", "diff", "--no-index", "/dev/null", "new file"]
    patch = subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout
    (folder / "new file").unlink()
    write(folder / "calc.py", BROKEN)
    converted = portable(patch + FIX.encode())
    assert is_utf8(converted)
    subprocess.run(["git", "apply"], cwd=folder, input=converted, check=True)
    assert (folder / "new file").read_bytes() == content
    assert "a + b" in (folder / "calc.py").read_text()
    shutil.rmtree(folder)


def test_export_and_import_give_no_advice_that_does_not_apply(project, cli):
    tasks = project.tasks("a", "b")
    run_plainly(tasks=tasks, agent=predictions("p.jsonl", {"a": FIX}), ids="p.jsonl", out="run")
    assert "an export is a folder" in cli("export", "run", "--out", "preds.jsonl").err
    assert cli("export", "run", "--out", "out").err == ""
    assert "Left out" not in cli("import", "out", "--tasks", tasks, "--out", "back").err
    export("run", "entry", leaderboard=True)
    assert "not SWE-bench's" in cli("import", "entry", "--tasks", tasks, "--out", "again").err
