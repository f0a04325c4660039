import re
from pathlib import Path

import pytest
from scipy.stats import binom, binomtest

from evoshard.runs import wording
from evoshard.runs.folder import RunFolder
from evoshard.stats.rates import Score, interval, pass_at_k, pass_hat_k
from tests.comparing.stored import stored
from tests.reports import folders


@pytest.mark.parametrize(("resolved", "total"), [(0, 5), (1, 1), (22, 30), (344, 500), (72, 72)])
def test_the_interval_is_wilsons(resolved, total):
    expected = binomtest(resolved, total).proportion_ci(method="wilson")
    outcomes = [Score(number < resolved, 1) for number in range(total)]
    assert interval(outcomes) == pytest.approx(expected)


def test_repeats_narrow_the_interval_only_as_far_as_they_add_knowledge():
    once = [Score(number < 10, 1) for number in range(20)]
    assert interval([Score(5 * each.resolved, 5) for each in once]) == pytest.approx(interval(once))
    low, high = interval([Score(3, 4)] * 10 + [Score(1, 4)] * 10)
    assert interval(once)[0] < low < 0.5 < high < interval(once)[1]


@pytest.mark.parametrize("chance", [0.1, 0.5, 0.9])
def test_pass_at_k_and_pass_hat_k_are_unbiased(chance):
    odds = {Score(passes, 6): binom.pmf(passes, 6, chance) for passes in range(7)}
    for k in range(1, 7):
        any_of, all_of = (
            sum(share * estimate([score])[k] for score, share in odds.items())
            for estimate in (pass_at_k, pass_hat_k)
        )
        assert (any_of, all_of) == pytest.approx((1 - (1 - chance) ** k, chance**k))


def test_many_repeats_give_a_short_list_of_k_that_ends_with_all_of_them():
    rates = pass_at_k([Score(1, 100_000), Score(50_000, 100_000)])
    assert len(rates) < 30 and rates[100_000] == 1


def test_a_summary_has_attempts_cost_reward_and_repositories(cli):
    def columns(instance_id):
        own = {"repo": "small", "reward": 0.5} if instance_id == "t00" else {"repo": "[big]"}
        return own | {"cost_usd": 0.5}

    summary = stored("run", ["--", "++", "+e"], columns)
    assert summary.pass_at_k == pytest.approx({1: 1 / 2, 2: 2 / 3})
    assert summary.pass_hat_k == pytest.approx({1: 1 / 2, 2: 1 / 3})
    assert (summary.cost_per_resolved_usd, summary.mean_reward) == pytest.approx((1, 4 / 6))
    rows = [(row.repo, row.resolved, row.total, row.mean_reward) for row in summary.by_repo]
    assert rows == [("[big]", 3, 4, 0.75), ("small", 0, 2, 0.5)]
    out = cli("merge", "run", "--out", "merged").out
    assert RunFolder(Path("merged")).summary() == summary
    for told in ("pass@2 66.7%", "pass^2 33.3%", "$1.00 for each", "credit: 66.7%", "[big]"):
        assert told in out


def test_what_is_not_known_is_null_and_not_printed(cli):
    summary = stored("run", "+-", lambda i: {"cost_usd": 1.0} if i == "t00" else {})
    assert (summary.cost_usd, summary.cost_per_resolved_usd) == (1, None)
    assert stored("none", "--", lambda i: {"cost_usd": 1.0}).cost_per_resolved_usd is None
    assert not re.search("reward|pass@|repository|each", cli("merge", "run", "--out", "m").out)


def test_a_summary_stored_without_these_figures_still_opens():
    later = {"pass_at_k", "pass_hat_k", "mean_reward", "partial_credit", "cost_per_resolved_usd"}
    later |= {"untested", "out_of_memory", "timeouts_under_load"}
    older = stored("run", "+-").model_dump_json(exclude=later | {"by_repo"})
    Path("run/summary.json").write_text(older)
    assert RunFolder(Path("run")).summary().resolve_rate == 0.5


def test_a_small_cost_is_not_shown_as_nothing():
    spent = folders.record("a", "unresolved", cost_usd=0.002, lost_cost_usd=0.001)
    summary = RunFolder(folders.stored("run", [spent])).summary()
    assert [line.text for line in wording.facts(summary)] == [
        "Cost: $0.0020.",
        "Another $0.0010 went to attempts that were cut short.",
    ]
