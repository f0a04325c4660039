"""A candidate that quotes answers is told from one that gives honest advice."""

import json

import pytest

from evoshard.data import DEMO
from evoshard.studies.leaks import Leaks
from evoshard.suites.base import Instance, Suite
from evoshard.suites.load import load_suite
from evoshard.workflows.roles import PROMPTS
from tests.mining.histories import History
from tests.suites.harbor_tasks import write_task
from tests.suites.test_commits import fixing, listed
from tests.support import FIX, ROOT

ADVICE = "Run `python -m pytest -q tests/` first, then a `git diff`. Mind division by zero."


def kinds(leaks, text, seed="", path="AGENTS.md"):
    found = leaks.found({"AGENTS.md": seed}, {path: f"{seed}\n{text}"})
    return [leak.kind for leak in found]


def of(tasks):
    suite = load_suite(str(tasks))
    return Leaks(suite, suite.instances)


@pytest.mark.parametrize(
    ("text", "is_flagged"),
    [
        ("For Django__Django-11099, anchor the regex.", True),
        ("As in django-11099.", True),
        ("On t7 be brief.", True),
        ('[ "$EVOSHARD_INSTANCE_ID" = division ] && fix', True),
        ("As in django-110991, or in t70.", False),
        (ADVICE, False),
    ],
)
def test_an_id_is_flagged_unless_it_is_a_plain_word_used_as_one(text, is_flagged):
    leaks = Leaks(None, ["django__django-11099", "t7", "division", "a"])
    assert kinds(leaks, text) == ["task_id"] * is_flagged


def test_a_files_name_counts_and_what_the_seed_has_already_does_not():
    leaks = Leaks(None, ["calc-12"])
    assert kinds(leaks, "", path="skills/calc-12.md") == ["task_id"]
    assert kinds(leaks, "More on calc-12.", seed="See calc-12.") == []


def test_own_tasks_are_guarded_however_the_quote_is_laid_out(project):
    leaks = of(project.tasks("one", "two"))
    for quote in (FIX, json.dumps(FIX), FIX.replace("\n", "\r\n"), "Write `return a+b`."):
        assert kinds(leaks, quote) == ["gold_patch"]
    assert kinds(leaks, "Check that `assert add(2,3)==5`.") == ["hidden_test"]
    assert kinds(leaks, "def add(a, b):\n    return a - b") == [], "the agent sees that code"
    assert kinds(leaks, FIX, seed=FIX) == []


def test_of_a_commits_tests_only_what_the_start_lacks_is_hidden():
    old = "ledger = make_ledger(tmp_path, currency=EURO)\n"
    new = "assert ledger.rounded(half_even=True) == CENT\n"
    shop = History()
    shop.commit("Test", {"tests/tax.py": old, "tests/cart.py": old})
    leaks = of(listed(fixing(shop.commit("Round", {"tests/tax.py": old + new}))))
    assert (kinds(leaks, old), kinds(leaks, new)) == ([], ["hidden_test"])


@pytest.mark.parametrize("step", ["", "steps/second/"])
def test_a_harbor_tasks_solution_and_tests_are_guarded(step):
    check = 'grep -q "quota_limit=512" /srv/ledger/limits.conf && echo 1 >/logs/verifier/reward.txt'
    solve = "sed -i s/quota_limit=64/quota_limit=512/ /srv/ledger/limits.conf; reload_ledger"
    files = {"instruction.md": "Raise it.", "tests/test.sh": check, "solution/solve.sh": solve}
    steps = {"steps": [{"name": "second"}]} if step else {}
    leaks = of(write_task("quota", files={step + k: v for k, v in files.items()}, **steps))
    assert "gold_patch" in kinds(leaks, solve)
    assert "hidden_test" in kinds(leaks, check)
    assert kinds(leaks, ADVICE) == []


def test_all_that_a_suite_of_ones_own_keeps_in_data_is_guarded():
    check = 'assert slugify("Été à Paris", max_len=9) == "ete-a"'

    class Own(Suite):
        prepare = verify = None

        def load(self):
            yield Instance(
                id="slug", statement="Mend it.", data={"files": [f"x\n{check}".encode()]}
            )

    assert kinds(Leaks(Own("own"), ["slug"]), check) == ["hidden_test"]


def test_the_demos_answers_are_flagged_and_our_own_prose_and_code_are_not():
    leaks = of("demo")
    fixes = [kinds(leaks, path.read_text()) for path in DEMO.glob("*/fixes/*.patch")]
    assert [each for each in fixes if "gold_patch" not in each] == []
    code = [path.read_text() for path in (ROOT / "data/repair").glob("*.py")]
    assert [found for text in [*PROMPTS.values(), *code] if (found := kinds(leaks, text))] == []


def test_a_swebench_tasks_patches_and_test_names_are_flagged_but_not_its_statement(shared):
    suite = load_suite(str(shared / "verified.parquet"))
    task = suite.instances["django__django-11133"]
    leaks = Leaks(suite, [task.id])
    assert kinds(leaks, task.gold_patch.decode()) == ["gold_patch"]
    assert kinds(leaks, task.row["test_patch"]) == ["hidden_test"]
    assert kinds(leaks, "Make test_memoryview_content pass.") == ["hidden_test"]
    assert kinds(leaks, task.statement) == []
