"""What holds for every kind of suite: the solution passes, and doing nothing does not."""

import json
from pathlib import Path

import pytest

import evoshard
from evoshard import Refused, WorkRemains
from evoshard.suites.load import load_suite
from tests.suites.harbor_tasks import write_task
from tests.support import FIXING, attempt, run_plainly, write, write_lines

COLLECTING = """
import dataclasses, sorting

class Files(sorting.Sorting):
    def load(self):
        return [dataclasses.replace(each, collect=("list",)) for each in super().load()]

class Live(sorting.Sorting):
    def load(self):
        return [dataclasses.replace(each, collect="sandbox") for each in super().load()]
"""
SORTING = "cmd:sort -n -o list list"


@pytest.fixture(params=["own", "patch", "files", "live", "harbor", "swebench"])
def case(request, project, plugins):
    """A suite, the id of one of its instances, and an agent that solves it.

    FeatureBench keeps the same contract in test_featurebench_runs.py, which builds its image.
    """
    write("collecting.py", COLLECTING)
    if request.param == "harbor":
        request.getfixturevalue("rebuilt")
        return str(write_task("a")), "a", "gold"
    if request.param == "swebench":
        rows = map(json.loads, request.getfixturevalue("rebuilt").read_text().splitlines())
        row = next(each for each in rows if "django" in each["repo"])
        return write_lines("rows.jsonl", [row]), row["instance_id"], "gold"
    return {
        "own": (project.tasks(), "a", f"cmd:{FIXING}"),
        "patch": ("sorting:Sorting", "long", SORTING),
        "files": ("collecting:Files", "long", SORTING),
        "live": ("collecting:Live", "long", SORTING),
    }[request.param]


def test_a_solution_passes_nothing_fails_and_only_collected_bytes_are_cached(case):
    tasks, name, solver = case
    suite, ids = load_suite(tasks), write("ids.txt", name)
    assert load_suite(tasks).source == suite.source
    solved, again, idle = (attempt(tasks, each, ids=ids) for each in (solver, solver, "noop"))
    assert (solved.status, again.status, idle.status) == ("resolved", "resolved", "unresolved")
    assert (solved.reward, idle.reward) == (1, 0)
    instance = suite.instances[name]
    assert (solved.verdict_cached, again.verdict_cached) == (False, not instance.in_place)
    assert (solved.patch is not None) == (instance.collect == "patch")


def test_only_the_named_files_reach_the_fresh_sandbox(plugins):
    write("collecting.py", COLLECTING.replace('("list",)', '("other",)'))
    agent = f"{SORTING}; echo >other"
    assert attempt("collecting:Files", agent, ids=write("ids", "long")).status == "unresolved"


def test_an_edit_to_a_suites_code_voids_its_verdicts(plugins):
    before = load_suite("sorting:Sorting").grader
    write("sorting.py", Path("sorting.py").read_text() + "# Edited.\n")
    assert load_suite("sorting:Sorting").grader != before


@pytest.mark.parametrize(
    ("body", "told"),
    [("return True", "gave no verdict"), ("raise KeyError('oops')", "KeyError.*evoshard.log")],
)
def test_a_suite_that_fails_gives_no_score(plugins, body, told):
    code = f"import sorting\nclass Bad(sorting.Sorting):\n    def verify(self, *_):\n        {body}"
    write("bad.py", code)
    with pytest.raises(WorkRemains, match=told):
        run_plainly(tasks="bad:Bad", agent=SORTING, out="o")
    assert set(evoshard.records("o").status) == {"error"}


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ({"tasks": "sorting:Sortin"}, "has no class Sortin .did you mean Sorting"),
        ({"tasks": "sorter:Sorter"}, "is not a subclass of evoshard.Suite"),
        ({"tasks": "evoshard:Suite"}, "lacks the method load, prepare, verify"),
        ({"agent": "nowhere:Agent"}, "nowhere cannot be imported"),
        ({"sandbox": "dokcer"}, "dokcer .did you mean docker"),
    ],
)
def test_a_bad_class_is_refused_by_name(plugins, flags, told):
    with pytest.raises(Refused, match=told):
        run_plainly(**{"tasks": "sorting:Sorting", "agent": "noop", "out": "o"} | flags)


def test_entry_points_give_short_names(plugins, monkeypatch, request):
    from evoshard.plugins import _entry_points

    write("mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    write(
        "mine-1.dist-info/entry_points.txt",
        "[evoshard.agents]\nmy-sorter = sorter:Sorter\n[evoshard.suites]\nlists = sorting:Sorting\n"
        "[evoshard.sandboxes]\nvm = cloud_sandbox:CloudSandbox\n",
    )
    monkeypatch.syspath_prepend(Path.cwd())
    _entry_points.cache_clear()
    request.addfinalizer(_entry_points.cache_clear)
    summary = run_plainly(tasks="lists", agent="my-sorter", sandbox="vm", out="o")
    assert (summary.agent, summary.tasks, summary.resolve_rate) == ("my-sorter", "lists", 1)
