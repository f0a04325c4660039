import itertools
import json
from pathlib import Path

import pandas as pd
import pytest

import evoshard
from evoshard import Refused
from evoshard.stats.paired import holm
from tests.comparing.stored import SOURCE, stored
from tests.comparing.test_compare import real


def priced(name, passes, cost, tasks=40, **manifest):
    outcomes = "+" * passes + "-" * (tasks - passes)
    stored(name, outcomes, lambda instance_id: {"cost_usd": cost}, **manifest)
    return name


def test_holm_steps_down_and_stops_at_the_first_that_fails():
    assert holm({"a": 0.01, "b": 0.04, "c": 0.02}) == {"a", "b", "c"}
    assert holm({"a": 0.01, "b": 0.03, "c": 0.026}) == {"a"}
    assert holm({"a": 0.02, "b": 0.02, "c": 0.02}) == holm({}) == set()


def test_runs_are_ranked_with_their_ties_and_the_front(cli):
    runs = [
        ("mid", 20, 1),
        ("top", 36, 3),
        ("dear", 30, 4),
        ("cheap", 5, 0),
        ("unpriced", 20, None),
    ]
    names = [priced(*each) for each in runs]
    done = cli("rank", *names, "./top", "--json")
    printed = json.loads(done.out)
    assert (done.code, done.err, printed["tasks"], printed["format_version"]) == (0, "", 40, 2)
    keys = ("path", "resolve_rate", "rank", "tied_with", "cost_usd", "on_front")
    assert [tuple(run[key] for key in keys) for run in printed["runs"]] == [
        ("top", 0.9, 1, ["dear"], 120, True),
        ("dear", 0.75, 1, ["top"], 160, False),
        ("mid", 0.5, 3, ["unpriced"], 40, True),
        ("unpriced", 0.5, 3, ["mid"], None, None),
        ("cheap", 0.125, 5, [], 0, True),
    ]
    # Alone, the first two are told apart. As one of ten comparisons they are not.
    assert evoshard.compare("dear", "top").verdict == "improved"
    assert [run.rank for run in evoshard.rank(["dear", "top"]).runs] == [1, 2]
    shown = cli("rank", *names).out
    assert "* $3.00" in shown and "* $4.00" not in shown and "10 comparisons" in shown


def test_real_runs_of_one_agent_all_tie(shared, cli):
    table = pd.read_parquet(shared / "repeats.parquet")
    for name, own in (("1", [1]), ("2", [2]), ("3", [3]), ("[red]", [2, 3])):
        real(name, table[table.run.isin(own)])
    found = evoshard.rank(["1", "2", "3", "[red]"])
    assert [(run.rank, len(run.tied_with)) for run in found.runs] == [(1, 3)] * 4
    assert all(a.resolve_rate >= b.resolve_rate for a, b in itertools.pairwise(found.runs))
    shown = cli("rank", "1", "2", "3", "[red]").out
    assert "2-4" in shown and "1, 3-4" in shown and "[red]" in shown
    assert evoshard.rank("1").runs[0].resolve_rate == 156 / 500


def test_unlike_runs_are_ranked_on_what_they_share_with_a_warning_for_each_difference():
    stored("long", "+-" * 10)
    stored("short", "+e" * 5, source=SOURCE.model_copy(update={"digest": "e"}))
    stored("odd", "f-" * 5, lambda i: {"cost_usd": 2.0} if i == "t00" else {})
    found = evoshard.rank(map(Path, ["long", "short", "odd"]))
    assert (found.tasks, [run.trials for run in found.runs]) == (10, [10] * 3)
    told = ("10 of its 20", "data source differs", "5 errors", "5 flagged", "only 1 of the 10")
    assert [sum(text in each for each in found.warnings) for text in told] == [1] * 5


def test_no_ranking_is_given_without_a_fair_set_of_common_tasks(cli):
    stored("all", "-" * 12 + "+" * 12)
    stored("failures", "+" * 12)
    stored("other", {"x": "+"})
    for names, cause in (
        (["all", "failures"], "chosen by the failures of all"),
        (["all", "failures", "other"], "No task has a result in all runs"),
        (["all", "absent"], "absent does not exist"),
    ):
        done = cli("rank", *names, "--json")
        assert (done.code, done.out) == (2, "") and cause in done.err
    with pytest.raises(Refused, match="nothing to rank"):
        evoshard.rank([])
