"""`show`, and what `report` refuses."""

from pathlib import Path

import pytest

from evoshard.runs.config import RunConfig
from evoshard.runs.opening import open_run
from evoshard.trial.lifecycle import TrialRunner
from tests.reports.folders import record, stored, trajectory
from tests.support import FIX, WRONG, config_of, predictions, run_plainly, start, write


def test_a_trial_is_printed_without_heavy_imports(cli, project):
    agent = predictions("predictions.jsonl", {"a": WRONG})
    run_plainly(tasks=project.tasks(), agent=agent, out="run")
    out, err = start("show", "run", "a", PYTHONPROFILEIMPORTTIME="1").communicate()
    assert out.startswith("a: unresolved\n") and WRONG in out
    assert "scoring " in out and "run/trials/a/0/test_output.txt" in out
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert "evoshard.reports.lookup" in imported
    assert not imported & {"prefect", "swebench", "docker", "pyarrow", "jinja2", "plotly"}
    assert "AssertionError" in cli("show", "run", "a", "--log").out


def test_cost_flags_and_failed_tests_are_told(cli):
    tests = tuple(f"test_{n}" for n in range(25))
    fields = {"cost_usd": 0.004, "flags": ("early_exit",), "failed_tests": tests, "broken_tests": 2}
    stored("run", [record("a", "unresolved", patch=b"+line\n" * 300, reward=0.5, **fields)])
    out = cli("show", "run", "a").out
    assert "$0.0040" in out and "early_exit: the patch exits" in out and "Reward      0.5" in out
    assert "(25, of which 2 passed before)" in out and "and 5 more" in out
    assert out.count("+line") == 200 and "--patch prints all 300 lines" in out


def test_a_piped_patch_keeps_its_bytes():
    patch = b"+caf\xe9\r\n\t\x1b[0m\n"
    stored("run", [record("a", patch=patch)])
    with start("show", "run", "a", "--patch") as process:
        assert process.stdout.buffer.read() == patch


def test_repeats_are_listed_and_chosen(cli):
    stored("run", [record("a", "timeout"), record("a", repeat=1, patch=FIX.encode())])
    first = cli("show", "run", "a").out
    assert first.startswith("a: timeout") and "0 timeout, 1 resolved" in first
    assert FIX in cli("show", "run", "a", "--repeat", 1).out


def test_hostile_text_stays_text(cli):
    text = "\x1b]0;title\x07\x1b[2J\x9b1m\r[red]:smile:[/blue]\nb: resolved"
    trajectory("run/t.json", text, role=text)
    write("run/log", text)
    fields = dict.fromkeys(("detail", "agent", "repo", "worker"), text)
    fields |= dict.fromkeys(("flags", "failed_tests"), (text,))
    fields |= {"log_path": "log", "trajectory_path": "t.json"}
    stored("run", [record("a", "unresolved", patch=text.partition("\n")[0].encode(), **fields)])
    for flags in ([], ["--trajectory"], ["--log"]):
        out = cli("show", "run", "a", *flags).out
        assert "[red]:smile:[/blue]" in out and not set(out) & set("\x1b\x07\x9b\r")
        assert "\nb: resolved" not in out or flags == ["--log"]


def test_an_unfinished_trial_says_how_far_it_is(cli, project):
    settings = {"tasks": project.tasks("a", "b", "c", "d"), "agent": "gold", "shards": 2}
    run = open_run(RunConfig(**settings, only_shard=0, out="run"))
    first, second = run.shards[0].ids
    with run.working():
        trial = TrialRunner(config_of(run, first))
        trial.roll_out()
        assert "not scored yet. Its shard is running" in cli("show", "run", first).err
        trial.score()
    assert cli("show", "run", first).out.startswith(f"{first}: resolved")
    stopped = cli("show", "run", second)
    assert stopped.code == 1 and "not finished. Run `evoshard retry run`" in stopped.err
    elsewhere = cli("show", "run", min({"a", "b", "c", "d"} - {first, second}))
    assert elsewhere.code == 2 and "is in shard 1" in elsewhere.err


@pytest.fixture
def run():
    write("private", "PRIVATE")
    ids = ("django__django-11099", "django__django-11133")
    return stored("run", [record(each, log_path="../private") for each in ids])


@pytest.mark.parametrize("wanted", ["11099", "Django__Django-11099 "])
def test_an_id_may_be_shortened(cli, run, wanted):
    out = cli("show", run, wanted).out
    assert out.startswith("django__django-11099: resolved") and "outside this folder" in out


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("show run django__djnago-11099", "did you mean django__django-11099?"),
        ("show run 1109", "Did you mean django__django-11099?"),
        ("show run sympy", "Its ids are like django__django-11099"),
        ("show run 11099 --repeat 1", "has no repeat 1"),
        ("show run 11099 --log", "../private lies outside this folder"),
        ("show run 11099 --patch", "No patch was recorded"),
        ("show run 11099 --trajectory", "No trajectory was recorded"),
        ("show run 11099 --log --patch", "Keep one"),
        ("show nowhere a", "nowhere does not exist"),
        ("report nowhere --out a.html", "nowhere does not exist"),
        ("report run/.. study --out a.html", "study is a study"),
        ("report other --out a.html", "no run.json and no study.json"),
        ("report run --out run/records.parquet", "not an HTML file"),
        ("report run --out private/a.html", "cannot be written"),
        ("report run --baseline study --out a.html", "study is a study"),
        ("report study --out a.html", "study.json is damaged"),
    ],
)
def test_bad_input_is_refused(cli, run, command, complaint):
    write("study/study.json", "{")
    write("other/notes.txt", "")
    result = cli(*command.split())
    assert (result.code, result.out) == (2, "") and complaint in result.err


def test_a_page_is_replaced_only_by_a_whole_one(cli, run):
    page = write("pages/a.html", "old")
    assert cli("report", run, "--out", page).out.startswith("Report: pages/a.html (")
    whole = page.read_bytes()
    assert whole.endswith(b"</html>")
    write("run/records.parquet", "cut")
    result = cli("report", run, "--out", page)
    assert result.code == 2 and "records.parquet is damaged" in result.err
    assert list(Path("pages").iterdir()) == [page] and page.read_bytes() == whole
