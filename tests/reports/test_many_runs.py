"""The page of many runs and those of runs that stopped early, read from their files."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import evoshard
from evoshard.comparing.early_stopping import open_checked, run_until_decided
from evoshard.reports.ranking import ties
from evoshard.runs.config import RunConfig
from evoshard.runs.opening import open_run
from tests.reports.folders import read, record, stored
from tests.support import run_plainly

STATUSES = {"+": "resolved", "-": "unresolved", "e": "error"}


def night(path, day, letters, cost=None, **labels):
    start = 86400 * day
    trials = enumerate(letters)
    own = [record(f"t{n}", STATUSES[each], start, cost_usd=cost) for n, each in trials]
    return stored(path, own, **labels)


def test_a_folder_of_nights_gives_a_trend_and_a_grid_with_the_flips_first(project, cli):
    night("runs/c", 0, "+-+++", 1)
    night("runs/b", 1, "+-+e-", 2)
    night("runs/a", 2, "+--+-", 0.5)
    night("runs/short", 3, "+-+-")
    with open_run(RunConfig(tasks=project.tasks(), agent="empty", out="runs/begun")).working():
        page = read("runs")
    assert "runs/begun has no finished trial" in page.html
    line, apart = page.figures["trend"]["data"]
    assert (line["y"], line["x"][1], apart["y"]) == ([0.8, 0.4, 0.4], "2026-01-02 00:00:00", [0.5])
    assert apart["marker"]["symbol"].endswith("-open")
    others, front = page.figures["front"]["data"]
    assert (others["x"], front["x"], front["y"]) == ([2], [0.5, 1], [0.5, 0.75])

    names = [each["name"] for each in page.table["columns"]]
    assert names == ["Task", "c", "b", "a", "short", "Resolved"]
    rows = page.table["rows"]
    marks = ["".join(cell[0] if cell else " " for cell in row["cells"][1:-1]) for row in rows]
    marks = [re.sub("\N{MULTIPLICATION SIGN}", "x", each) for each in marks]
    assert marks == ["●●x●", "●!●x", "●xx ", "●●●●", "xxxx"]
    assert page.table["tags"] == [["flips", 3], ["always resolved", 1], ["never resolved", 1]]
    assert [page.trials[n]["heading"] for n in rows[2]["trials"]] == ["c", "b"]
    assert len(evoshard.rank(["runs", "runs/a"]).runs) == 4
    refused = cli("report", "runs/a", "runs/b", "--baseline", "runs/c", "--out", "x.html")
    assert refused.code == 2 and "Name one run" in refused.err


def test_runs_that_share_no_task_still_get_a_page_with_no_path_in_its_names(cli):
    one = stored("one/run", [record("a")]).resolve()
    other = stored("other/run", [record("b", "error")]).resolve()
    assert cli("report", str(one), str(other), "--out", "page.html").code == 0
    page = read([one, other])
    assert "cannot be ranked" in page.html and not page.figures
    assert [each["name"] for each in page.table["columns"]][1:3] == ["one/run", "other/run"]
    with pytest.raises(evoshard.Refused, match="nothing to report"):
        evoshard.report([], "page.html")


def test_a_bar_joins_only_runs_that_all_tie_with_each_other():
    tied = {"a": "bd", "b": "acd", "c": "bd", "d": "abc", "e": "", "f": "g", "g": "f"}
    runs = [SimpleNamespace(path=path, tied_with=own) for path, own in tied.items()]
    assert ties(runs) == [(0, 1, 0), (1, 3, 1), (5, 6, 0)]


def test_a_run_that_stopped_early_has_its_decision_and_no_fixed_size_figure(project):
    usual = {"tasks": project.tasks(*(f"t{n}" for n in range(40))), "agent": "empty"}
    run_plainly(**usual, out="base")
    early = {"baseline": Path("base"), "until_decided": True, "margin": 45, "workers": 1}
    run = open_checked(RunConfig(**usual, **early, out="new"))
    with run.working():
        summary = run_until_decided(run)
    decision = summary.decision
    assert decision.verdict == "no_better" and summary.stopped_early
    assert decision.sentence in summary._repr_html_()

    for page in (read("new"), read("new", baseline="base")):
        assert decision.sentence in page.html and page.html.count("95% interval ") == 1
        assert not re.search("unfinished|p-value|p = ", page.html)
        chart = page.figures["difference"]
        assert chart["data"][0]["error_x"]["array"] == [pytest.approx(100 * decision.interval[1])]
        assert chart["layout"]["shapes"][0]["x0"] == 45
    assert "It stopped early" in read("new").html
    assert evoshard.compare("new", "base").margin is None

    ranking = evoshard.rank(["base", "new"])
    assert (ranking.tasks, len(ranking.runs), ranking.stopped_early) == (40, 1, ("new",))
    assert "Its verdict against base is no_better" in ranking.warnings[0]
    with pytest.raises(evoshard.Refused, match="not ranked"):
        evoshard.rank("new")
    stopped = read(["base", "new"]).figures["trend"]["data"][1]
    assert "stopped early" in stopped["hovertext"][0] and stopped["error_y"]["array"] == [0]

    run_plainly(**usual, out="new")
    assert len(evoshard.rank(["base", "new"]).runs) == 2 and "stopped" not in read("new").html
    run_plainly(**usual, sample=5, out="sample")
    assert "estimate of the score on all 40 tasks" in read("sample").html
