import json
import math
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import binomtest

import evoshard
from evoshard import Refused
from evoshard.agents.base import Identity
from evoshard.api.compare import compare
from evoshard.comparing.wording import points
from evoshard.trial.config import Conditions
from tests.comparing.stored import SOURCE, stored
from tests.support import run_plainly


def real(path, rows):
    costs = dict(zip(rows.instance_id, rows.get("cost", [math.nan] * len(rows)), strict=True))
    outcomes = rows.groupby("instance_id").resolved.agg(lambda each: "".join("-+"[r] for r in each))
    stored(path, dict(outcomes), lambda i: {} if math.isnan(costs[i]) else {"cost_usd": costs[i]})
    return rows.set_index("instance_id")


@pytest.mark.parametrize("runs", [([1], [2]), ([1], [3]), ([2], [3]), ([1], [2, 3])])
def test_real_runs_of_one_agent_are_inconclusive(shared, runs):
    table = pd.read_parquet(shared / "repeats.parquet")
    for name, own in zip(("base", "new"), runs, strict=True):
        real(name, table[table.run.isin(own)])
    result = compare("base", "new")
    assert (result.verdict, result.paired) == ("inconclusive", 500)
    assert result.gained > 30 and result.lost > 30 and result.advice


def test_clearly_different_real_submissions_are_told_apart(shared):
    table = pd.read_parquet(shared / "outcomes.parquet")
    base = real("base", table[table.submission == "openhands-index/Qwen3-Coder-480B"])
    new = real("new", table[table.submission == "openhands-index/GLM-5.1"])
    gained, lost = (new.resolved > base.resolved), (new.resolved < base.resolved)
    result = compare("base", "new")
    assert (result.verdict, compare("new", "base").verdict) == ("improved", "worse")
    assert (set(result.gained_ids), result.lost) == (set(base.index[gained]), lost.sum())
    assert result.difference == pytest.approx((375 - 312) / 500)
    assert result.p_value == pytest.approx(binomtest(gained.sum(), (gained | lost).sum()).pvalue)
    assert result.cost_difference_usd == pytest.approx((new.cost - base.cost).mean())
    assert result.base.cost_per_resolved_usd == pytest.approx(base.cost.sum() / 312)
    assert (result.costed, result.new.cost_per_resolved_usd, result.needed) == (498, None, None)


def test_imports_are_paired_on_what_they_share_and_say_what_is_unknown(shared):
    for name in ("agentless-300-of-500", "swe-agent-lm-32b"):
        evoshard.import_results(shared / f"reports/{name}.json", shared / "verified.parquet", name)
    evoshard.merge(["swe-agent-lm-32b"], "merged")
    result = compare("agentless-300-of-500", "merged")
    assert (result.paired, len(result.new.left_out), result.base.left_out) == (300, 200, ())
    assert sum(row.paired for row in result.by_repo) == result.new.trials == 300
    assert "200 tasks that only merged has" in result.notes[0]
    assert "limits, grader, images" in result.notes[1]
    assert result.verdict == "improved" and result.cost_difference_usd is None
    [warning] = result.warnings
    assert "103 errors" in warning and "retry" not in warning


def test_an_unfinished_run_is_compared_as_far_as_it_got(project):
    tasks = project.tasks("a", "b")
    run_plainly(tasks=tasks, agent="empty", out="base")
    run_plainly(tasks=tasks, agent="gold", out="new", repeats=2)
    assert compare("base", "new").warnings == ()
    for name in ("records.parquet", "summary.json", "trials/b/0/record.json"):
        Path("new", name).unlink()
    result = compare("base", "new")
    assert [(each.new_resolved, each.new_trials) for each in result.flips] == [(2, 2), (1, 1)]
    assert "new is unfinished" in result.warnings[0] and "fewer than 6 tasks" in result.advice
    for record in Path("new").glob("trials/*/*/record.json"):
        record.unlink()
    with pytest.raises(Refused, match="new has no finished trial"):
        compare("base", "new")


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"conditions": Conditions(timeout=60)}, "--timeout differs: 1800 in base; 60 in new"),
        ({"harness": "grader 2"}, "grader differs: grader 1 in base; grader 2 in new"),
        ({"source": SOURCE.model_copy(update={"digest": "e", "revision": "1"})}, "data source"),
        ({"source": SOURCE.model_copy(update={"revision": "2"})}, "revision differs"),
        ({"columns": lambda i: {"image_digest": "x" if i == "t01" else "d"}}, "1 task: t01"),
    ],
)
def test_other_conditions_are_warned_of(change, told):
    usual = {"source": SOURCE.model_copy(update={"revision": "1"})}
    stored("base", "+-", lambda i: {"image_digest": "d"}, agent=Identity(name="a"), **usual)
    stored("new", "++", agent=Identity(name="b"), **usual | change)
    [warning] = compare("base", "new").warnings
    assert told in warning


@pytest.mark.parametrize(
    ("base", "new", "verdict", "told"),
    [
        ("e-----", "++++++", "improved", "1 error of base counted as resolved, it is inconclusive"),
        ("------", "+++++e", "inconclusive", "it is improved. Run `evoshard retry new`"),
        ("------", "+++++f", "improved", "(0 in base, 1 in new), it is inconclusive"),
        ("e-------", "+++++++f", "improved", None),
    ],
)
def test_errors_and_flags_are_warned_of_if_the_verdict_hangs_on_them(base, new, verdict, told):
    stored("base", base)
    stored("new", new)
    result = compare("base", "new")
    assert (result.verdict, result.paired) == (verdict, len(base))
    assert [told in each for each in result.warnings] == [True] * bool(told)


def test_partial_credit_is_shown_beside_the_verdict(cli):
    stored("base", "--", lambda i: {"reward": 0.25})
    stored("new", "--", lambda i: {"reward": 0.75})
    out = cli("compare", "base", "new").out
    assert "mean reward 25.0%" in out and "mean reward 75.0%" in out and "inconclusive" in out


def test_json_stands_alone_and_only_the_flag_makes_worse_a_failure(cli):
    stored("good", "+++++++-")
    stored("bad", "-------", harness="grader 2")
    done = cli("compare", "good", "bad", "--json")
    printed = json.loads(done.out)
    expected = {"paired": 7, "gained": 0, "lost": 7, "difference": -1, "p_value": 2 / 2**7}
    assert printed | expected | {"verdict": "worse", "format_version": 2} == printed
    assert printed["interval"][1] < 0
    assert done.code == 0 and "grader differs" in done.err
    orders = [("good", "bad"), ("bad", "good"), ("good", "good")]
    assert [cli("compare", *each, "--fail-if-worse").code for each in orders] == [1, 0, 0]


def test_names_are_printed_as_text(cli):
    for name in ("base", "new"):
        repos = {"t00": {"repo": "[red]a\x1b[2J"}}
        stored(name, "+--", lambda i, own=repos: own.get(i, {}), agent=Identity(name="[/x]\x1b[2J"))
    out = cli("compare", "base", "new").out
    assert "[red]a" in out and "[/x]" in out and "\x1b" not in out


def test_runs_that_cannot_be_compared_are_refused_with_every_cause(cli):
    stored("one", {"a": "+"})
    stored("other", {"b": "+"})
    done = cli("compare", "one", "other", "--json", "--fail-if-worse")
    assert (done.code, done.out) == (2, "") and "No task has a result in both runs" in done.err
    Path("one/records.parquet").write_bytes(b"PAR1")
    done = cli("compare", "one", "absent")
    assert done.code == 2 and "one/records.parquet is damaged" in done.err
    assert "absent does not exist" in done.err


def test_partial_credit_that_an_import_lacks_is_unknown_and_not_0(cli):
    assert stored("imported", "--+", kind="import").mean_reward is None
    stored("new", "---", lambda instance_id: {"reward": 0.6})
    found = compare("imported", "new")
    assert (found.base.mean_reward, found.new.mean_reward) == (None, pytest.approx(0.6))
    assert "mean reward unknown" in cli("compare", "imported", "new").out
    page = evoshard.report("new", "page.html", baseline="imported")
    assert '<td class="number minor">unknown</td>' in page.read_text()


@pytest.mark.parametrize(
    ("failures", "passes", "favours"),
    [(344, 0, "failures"), (120, 20, "failures"), (0, 156, "passes"), (40, 60, "passes")],
)
def test_a_real_agent_run_again_on_tasks_chosen_by_its_outcomes_gets_no_verdict(
    shared, cli, failures, passes, favours
):
    table = pd.read_parquet(shared / "repeats.parquet")
    first = real("first", table[table.run == 1]).resolved.sample(frac=1, random_state=0)
    ids = [*first.index[~first][:failures], *first.index[first][:passes]]
    real("again", table[(table.run == 2) & table.instance_id.isin(ids)])
    for order, side in ((("first", "again"), "base"), (("again", "first"), "new")):
        found = compare(*order)
        assert (found.verdict, found.chosen_by, found.needed) == ("inconclusive", side, None)
        assert (found.interval, found.p_value, found.paired) == ((-1, 1), 1, len(ids))
        assert f"chosen by the {favours} of first" in found.sentence
        assert f"agent of again on the other {500 - len(ids)} tasks" in found.advice
        assert "even the same agent" in found.warnings[0]
    done = cli("compare", "first", "again", "--fail-if-worse")
    assert done.code == 0 and "No verdict" in done.out and "even the same agent" in done.err
    assert "No verdict" in evoshard.report("again", "page.html", baseline="first").read_text()


def test_a_whole_repository_gets_its_verdict_however_hard_it_is_but_its_failures_do_not():
    def repo(instance_id):
        return {"repo": "hard" if instance_id < "t40" else "easy"}

    stored("base", "-" * 26 + "+" * 74, repo)
    stored("repository", "+" * 40, repo)
    stored("failures", "+" * 20, repo)
    found = compare("base", "repository")
    assert (found.verdict, found.chosen_by, found.warnings) == ("improved", None, ())
    assert compare("base", "failures").chosen_by == "base"


def test_only_a_real_difference_has_a_side():
    assert [points(each) for each in (0.3 - (0.1 + 0.2), -0.0001)] == ["+0.0", "-0.01"]
