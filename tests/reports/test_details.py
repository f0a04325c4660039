"""What a page takes from the files that records point to."""

import os
from pathlib import Path

import pytest

import evoshard
from evoshard.agents.base import Identity
from evoshard.comparing.folders import compare_folders
from evoshard.reports import details
from evoshard.runs.folder import RunFolder
from tests.reports.folders import read, record, stored, trajectory
from tests.support import FIX, run_plainly, write


def test_no_path_in_a_record_brings_in_a_file_from_outside():
    trajectory("run-2/t.json", "PRIVATE")
    write("run/broken.json", "{")
    Path("run/link.json").symlink_to("../run-2/t.json")
    Path("run/linked").symlink_to("../run-2")
    Path("run/loop").symlink_to("loop")
    os.mkfifo("run/pipe")
    outside = ["../run-2/t.json", str(Path.cwd() / "run-2/t.json"), "link.json", "linked/t.json"]
    paths = [*outside, "pipe", "gone", "nul\0", "loop", "loop/../link.json", "x" * 5000]
    records = [record(f"t{n}", log_path=p, trajectory_path=p) for n, p in enumerate(paths)]
    *trials, broken = read(
        stored("run", [*records, record("z", trajectory_path="broken.json")])
    ).trials
    for trial, path in zip(trials, paths, strict=True):
        assert (trial["log"], trial["messages"]) == (None, [])
        reason = "outside this folder" if path in outside else "is missing"
        assert str(trial["notes"]).count(reason) == 2
    assert "broken.json is damaged" in broken["notes"][0]


def test_a_folder_may_itself_be_a_link():
    write("run/log", "\x1b[32mPASSED\x1b[0m\r\n")
    Path("latest").symlink_to(stored("run", [record("a", log_path="log")]))
    assert read("latest").trials[0]["log"] == "PASSED\n"


def test_long_texts_are_shortened_unless_all_is_asked_for(monkeypatch):
    for name in ("_PATCHES", "_LOGS", "_TRAJECTORIES"):
        monkeypatch.setattr(details, name, (3000, 100_000))
    text = "first\n" + "filler\n" * 500 + "MIDDLE\n" + "filler\n" * 500 + "last\n"
    trajectory("run/t.json", text)
    write("run/log", text)
    files = {"log_path": "log", "trajectory_path": "t.json"}
    stored("run", [record("long", patch=text.encode(), **files), record("s", patch=FIX.encode())])
    long, short = read("run").trials
    assert "MIDDLE" not in str(long) and str(long).count("last") == 3
    assert "--patch or --log or --trajectory" in long["notes"][0]
    assert (short["patch"], short["notes"]) == (FIX, [])
    long, _ = read("run", full=True).trials
    assert long["patch"] == long["log"] == long["messages"][0][2] == text and not long["notes"]


def test_a_merge_shows_the_files_of_its_parts_and_of_no_other_run(project):
    settings = {"tasks": project.tasks("a", "b"), "agent": "cmd:echo Tried. | tee new", "shards": 2}
    for shard in (0, 1):
        run_plainly(**settings, only_shard=shard, out=f"part-{shard}")
    evoshard.merge(["part-0", "part-1"], "whole")
    for trial in read("whole").trials:
        assert "AssertionError" in trial["log"]
        assert "Tried." in str(trial["messages"])
    Path("part-0").rename("moved")
    with pytest.raises(evoshard.Refused, match="needs its parts where they were"):
        evoshard.show("whole", "a").log()
    run_plainly(tasks=project.tasks("a"), agent="noop", out="part-0")
    with pytest.raises(evoshard.Refused, match="outside this folder"):
        evoshard.show("whole", "a").log()


def test_an_agents_packages_do_not_bury_its_model():
    for name in ("old", "new"):
        folder = RunFolder(stored(name, [record("a")]))
        facts = {f"pip:p{n}": name for n in range(100)} | {"model": f"{name}-model"}
        agent = Identity(name="agent", facts=facts)
        folder.save_manifest(folder.manifest.model_copy(update={"agent": agent}))
    shown, _, folded = read("new").html.partition('id="agent-details"')
    assert "new-model" in shown and "pip:" not in shown and folded.count("pip:") == 100
    [note] = [each for each in compare_folders("old", "new").notes if "agents differ" in each]
    assert note.startswith("The agents differ in model (old-model, then new-model); pip:p0 ")
    assert note.endswith("; and 93 more.")


def test_equal_costs_are_drawn_at_their_cost():
    page = read(stored("run", [record(name, cost_usd=0.002) for name in "abc"]))
    assert page.figures["cost"]["data"][0]["xbins"] == {"start": 0, "size": 0.00008}


def test_a_page_says_that_the_agent_never_worked():
    page = read(stored("run", [record("a", "empty_patch", agent_exit="crashed")]))
    assert "The agent ended early in every trial (crashed 1)" in page.html


def test_a_command_in_a_note_is_set_as_code():
    page = read(stored("run", [record("<b>", "unresolved", tests_ran=False)]))
    assert "resolved: &lt;b&gt;. <code>evoshard retry</code> scores" in page.html
