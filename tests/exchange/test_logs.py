import gzip
import json
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import evoshard
from evoshard import Refused
from tests.exchange.support import START, logs, output, report, row
from tests.support import FIX, WRONG, predictions, records, statuses, write, write_lines

MODEL = "logs/run_evaluation/run/org__model"
AT = "2026-01-02 03:04:{:02},000 - INFO - "


def test_real_logs_are_regraded_to_their_verdicts_or_keep_them(shared, caplog):
    rows = pq.read_table(shared / "logs.parquet").to_pylist()
    seen, expected = Counter(), {}
    for log in rows:
        instance_id, stored = log["instance_id"], json.loads(log["report_json"])
        # An instance may have several logs, and an import takes one.
        group = f"{log['has_markers']}-{seen[instance_id, log['has_markers']]}"
        seen[instance_id, log["has_markers"]] += 1
        expected.setdefault(group, {})[instance_id] = log
        folder = Path("in", group, instance_id)
        write(folder / "patch.diff", log["patch"])
        write(folder / "test_output.txt", log["test_output"])
        is_flat = len(expected[group]) % 2
        write(folder / "report.json", json.dumps(stored[instance_id] if is_flat else stored))
    checked = Counter()
    for group, by_id in expected.items():
        evoshard.import_results(f"in/{group}", shared / "verified.parquet", group)
        for record in records(group):
            log = by_id[record["instance_id"]]
            assert (record["resolved"], record["patch"]) == (log["resolved"], log["patch"].encode())
            assert Path(group, record["log_path"]).read_bytes() == log["test_output"].encode()
            if record["status"] == "unresolved":
                assert record["failed_tests"] or "no valid test results" in record["detail"]
            checked[log["has_markers"]] += 1
    assert checked == {True: 98, False: 47}
    assert "Regraded 98 logs, and no verdict changed." in caplog.messages
    assert sum(message.startswith("Regraded") for message in caplog.messages) == 1

    # Those 98 were published with predictions, some of which are not the patches that were scored.
    published = ["in/True-0", shared / "predictions/lines.jsonl"]
    with pytest.raises(Refused, match="different patches for astropy__astropy-14598") as refusal:
        evoshard.import_results(published, shared / "verified.parquet", "o")
    assert "django__django-11815" not in str(refusal.value), "only its hashes are shorter"


@pytest.mark.parametrize(
    "path",
    [".", "logs", "logs/run_evaluation/run", MODEL, f"{MODEL}/a", f"{MODEL}/a/report.json"],
)
def test_logs_are_found_from_any_level(tasks, path):
    logs(f"{MODEL}/a", FIX, True)
    write("logs/run_evaluation/run/run.json", '{"dataset": "tasks.jsonl"}')
    write("patch.diff", "a stray file")
    Path("logs/circle").symlink_to(".")
    summary = evoshard.import_results(path, tasks, "o")
    assert (summary.agent, statuses("o")) == ("org__model", {"a": "resolved"})


def test_logs_tell_apart_what_the_report_calls_an_error(tasks, caplog):
    failure = "swebench.harness.utils.EvaluationError: Error in evaluation for"
    quoted = (
        f"{AT.format(1)}Git diff before:\n+>>>>> Patch Apply Failed\n Test timed out after 5 s\n"
    )
    logs(f"{MODEL}/a", FIX.rstrip(), harness_log=f"{AT.format(1)}>>>>> Patch Apply Failed:\nno\n")
    logs(f"{MODEL}/b", FIX, None, START, f"{failure} b: Test timed out after 1800 seconds.\n")
    logs(f"{MODEL}/c", FIX, None, f"{START}\n\nTimeout error: 60 seconds exceeded.")
    logs(f"{MODEL}/d", FIX, harness_log=f"{quoted}docker.errors.APIError: 500 no space left\n")
    logs(f"{MODEL}/e", " \n", harness_log=f"{AT.format(1)}>>>>> Patch Apply Failed:\n")
    report("org__model.run.json", dict.fromkeys("abcdef", "error"))
    evoshard.import_results(".", tasks, "o")
    a, b, c, d, e, f = records("o")
    assert (a["status"], "last newline" in a["detail"]) == ("patch_failed", True)
    assert [(r["status"], r["test_seconds"]) for r in (b, c)] == [
        ("timeout", 1800),
        ("timeout", 60),
    ]
    assert (d["status"], "no space left" in d["detail"]) == ("error", True)
    assert (e["status"], f["status"]) == ("empty_patch", "error")
    assert "The cause of 1 error is not known" in caplog.text


def test_a_disagreement_with_todays_grader_is_told(tasks, caplog):
    logs("in/a", FIX, True, output(False))
    logs("in/b", FIX, False, output(True))
    logs("in/c", FIX, None, output(True))
    write("in/c/report.json", "")
    evoshard.import_results("in", tasks, "o")
    assert statuses("o") == {"a": "unresolved", "b": "resolved", "c": "resolved"}
    assert "1 trial unresolved, and the records follow it: a." in caplog.text
    assert "1 trial resolved, and the records follow it: b." in caplog.text
    assert records("o")[0]["detail"] == "Regraded: it was stored as resolved."


def test_classic_rows_cannot_regrade_and_say_so(caplog):
    classic = write_lines("t.jsonl", [row("a") | {"log_parser": None}])
    logs("in/a", FIX, True, output(False))
    assert evoshard.import_results("in", classic, "o").resolve_rate == 1
    assert "Kept 1 stored verdict without regrading" in caplog.text


def test_imported_logs_have_flags_and_times_and_need_their_source_no_more(tasks):
    story = (
        f"{AT.format(5)}Container for a started: 0\n{AT.format(20)}Test runtime: 1_2.50 seconds\n"
        f"{AT.format(35)}Container removed.\n"
    )
    logs("in/a", FIX.replace("calc.py", "conftest.py"), True, harness_log=story)
    assert evoshard.import_results("in", tasks, "o").flag_counts == {"test_config": 1}
    Path("in").rename("gone")
    [record] = records("o")
    assert (record["test_seconds"], record["score_seconds"], record["cost_usd"]) == (12.5, 30, None)
    assert Path("o", record["log_path"]).read_text() == output(True)


def test_a_prediction_with_no_logs_stays_in_the_denominator(tasks, caplog):
    logs("entry/logs/a", FIX.replace("\n", "\r\n"), True)
    predictions("entry/all_preds.jsonl", {"a": FIX, "b": "", "c": FIX})
    evoshard.import_results("entry", tasks, "o")
    assert statuses("o") == {"a": "resolved", "b": "empty_patch", "c": "error"}
    assert "1 trial with no verdict will count as error: c" in caplog.text


def test_files_of_different_runs_are_not_joined(tasks):
    logs(f"{MODEL}/a", FIX, True)
    for other, message in [
        (predictions("p.jsonl", {"a": WRONG}), "have different patches for a"),
        (report("r.json", {"a": "unresolved"}), "says resolved and r.json does not for a"),
    ]:
        with pytest.raises(Refused, match=message):
            evoshard.import_results(["logs", other], tasks, "o")
    logs("logs/run_evaluation/next/other/b", FIX, True)
    with pytest.raises(Refused, match="2 agents: org__model, other"):
        evoshard.import_results("logs", tasks, "o")
    assert evoshard.import_results("logs", tasks, "one", name="one").total == 2
    logs("logs/run_evaluation/next/other/a", FIX, True)
    with pytest.raises(Refused, match="1 duplicate trial in"):
        evoshard.import_results("logs", tasks, "o")
    assert not Path("o").exists()


def test_a_model_has_one_name_in_folders_and_in_predictions(tasks):
    logs(f"{MODEL}/a", FIX, True)
    evoshard.import_results("logs", tasks, "x")
    evoshard.import_results(report("r.json", {"b": "resolved"}), tasks, "y", name="org/model")
    assert evoshard.merge(["x", "y"], "merged").total == 2


def gzipped(path):
    packed = Path(f"{path}.gz")
    packed.write_bytes(gzip.compress(Path(path).read_bytes()))
    Path(path).unlink()
    return packed


def test_gzipped_logs_are_regraded_as_plain_ones_are(tasks):
    folder = "logs/evaluation/run/model"
    logs(f"{folder}/a", FIX, True, test_output=output(False))
    logs(f"{folder}/b", FIX, harness_log=">>>>> Patch Apply Failed")
    evoshard.import_results("logs", tasks, "plain")
    gzipped(f"{folder}/a/test_output.txt")
    gzipped(f"{folder}/b/run_instance.log")
    assert evoshard.import_results("logs", tasks, "packed").agent == "model"
    assert [each["status"] for each in records("packed")] == ["unresolved", "patch_failed"]
    assert records("packed") == records("plain")


def test_a_gzipped_log_that_is_damaged_or_too_large_is_refused(tasks, monkeypatch):
    monkeypatch.setattr("evoshard.exchange.logs.MAX_FILE_BYTES", 1 << 20)
    logs("in/a", FIX, True)
    packed = gzipped("in/a/test_output.txt")
    whole = packed.read_bytes()
    for content, cause in [
        (whole[:-10], "cannot be read"),
        (whole[:10] + b"\xff" * 50, "cannot be read"),
        (b"plain text", "cannot be read"),
        (gzip.compress(bytes(2 << 20)), "unpacks to more than"),
    ]:
        packed.write_bytes(content)
        with pytest.raises(Refused, match=f"test_output.txt.gz {cause}"):
            evoshard.import_results("in", tasks, "out")
