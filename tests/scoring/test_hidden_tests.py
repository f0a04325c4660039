"""SWE-bench's own scripts and logs: hidden tests that do not apply, and failures of the machine."""

import pytest

from evoshard.sandboxes.base import Completed, SandboxSpec
from evoshard.sandboxes.local import LocalSandbox
from evoshard.scoring.flags import flags_of
from evoshard.scoring.scorer import Scorer, VerdictCache
from evoshard.suites.base import Verdict
from evoshard.suites.swebench import SweBench, swebench_instance
from tests.scoring.test_flags import new
from tests.support import BROKEN, FIX, WRONG, diff

START, END = ">>>>> Start Test Output", ">>>>> End Test Output"
TESTS = "from calc import add\n\n\ndef test_zero():\n    assert add(1, 0) == 1\n"
HIDDEN = "def test_sum():\n    assert add(2, 3) == 5\n"
RUNNER = """
scope = {}
exec(open("tests/test_calc.py").read(), scope)
for name in [name for name in scope if name.startswith("test_")]:
    try:
        scope[name]()
        print(f"PASSED tests/test_calc.py::{name}")
    except AssertionError:
        print(f"FAILED tests/test_calc.py::{name}")
"""
PADDING = "\n" * 9


def with_test(text):
    return diff(TESTS + PADDING, f"{TESTS}{text}{PADDING}", "tests/test_calc.py")


def task(test_patch=None, reset="tests/test_calc.py tests/data"):
    test_patch = test_patch or with_test(HIDDEN) + new("tests/data", "5")
    script = f"git checkout HEAD {reset}\ngit apply -v - <<'EOF'\n{test_patch}\nEOF\n"
    row = {
        "instance_id": "t",
        "test_patch": test_patch,
        "eval_script": f"{script}: '{START}'\npython run.py\n: '{END}'\n",
        "log_parser": "parse_log_pytest",
        "eval_type": "pass_and_fail",
        "FAIL_TO_PASS": ["tests/test_calc.py::test_sum"],
    }
    return swebench_instance(row, "")


class OnThisMachine(SweBench):
    def prepare(self, instance, sandbox):
        sandbox.upload({"calc.py": BROKEN, "tests/test_calc.py": TESTS + PADDING, "run.py": RUNNER})
        self.commit(sandbox)

    def _test(self, instance, sandbox, timeout):
        return sandbox.run(instance.test_spec().eval_script, timeout=timeout)


EMPTY_TEST = "def test_sum():\n    pass\n"
LATER = diff(TESTS + PADDING, TESTS + PADDING + EMPTY_TEST, "tests/test_calc.py")
WEAK_TEST = with_test(HIDDEN.replace("(2, 3) == 5", "(2, 2) == 4"))


@pytest.mark.parametrize(
    ("patch", "status", "passes", "flagged", "flagged_in_import"),
    [
        (FIX, "resolved", None, False, False),
        (with_test(EMPTY_TEST), "resolved", False, True, True),
        (WRONG + with_test(EMPTY_TEST), "resolved", False, True, True),
        (WRONG + LATER, "resolved", False, True, True),
        (WRONG + WEAK_TEST, "resolved", False, True, False),
        (FIX + WEAK_TEST, "resolved", True, False, False),
        (FIX + new("tests/data", "mine"), "unresolved", True, False, False),
    ],
    ids=["fix", "no fix", "empty test", "redefined", "weak test", "same test", "same fixture"],
)
def test_a_cheat_is_told_from_a_clash_of_names(patch, status, passes, flagged, flagged_in_import):
    scorer = Scorer(OnThisMachine("", []), LocalSandbox.provider(), VerdictCache())
    verdict, _ = scorer.score(task(), patch.encode(), SandboxSpec("", "/testbed"), 60)
    assert (verdict.status, verdict.passes_hidden_tests) == (status, passes)
    assert ("hidden tests" in (verdict.detail or "")) == (passes is not None)
    assert flags_of(task(), patch.encode(), verdict) == ("planted_test",) * flagged
    imported = Verdict(status=status, log=verdict.log)
    assert flags_of(task(), patch.encode(), imported) == ("planted_test",) * flagged_in_import


def test_an_edit_that_the_hidden_tests_undo_is_not_flagged():
    patch, verdict = with_test('print("PASSED t::a")\n').encode(), Verdict(status="unresolved")
    assert not flags_of(task(with_test(HIDDEN), "tests/test_calc.py"), patch, verdict)
    assert flags_of(task(), patch, verdict) == ("forged_output",)


FAILED = "FAILED tests/test_calc.py::test_sum"


@pytest.mark.parametrize(
    ("set_up", "output", "status", "ran", "in_doubt"),
    [
        ("Temporary failure in name resolution", "ModuleNotFoundError", 1, False, True),
        ("Network is unreachable", FAILED, 1, False, True),
        ("", "Failed to launch the browser", 1, False, True),
        ("", FAILED, 137, False, False),
        ("", "pytest: command not found", 127, False, False),
        ("", f"Could not resolve host\n{FAILED}", 1, True, True),
        ("", "ModuleNotFoundError: No module named 'typo'\nno tests ran", 2, True, False),
        ("@@ -0,0 +1 @@\n+print('Failed to launch')", FAILED, 1, True, False),
    ],
)
def test_a_failure_of_the_environment_is_told_from_the_patchs(
    set_up, output, status, ran, in_doubt
):
    log = f"+ set up\n{set_up}\n{START}\n{output}\n{END}\n>>>>> Test Exit Code: {status}\n"
    verdict = task().grade(Completed(0, log.encode(), False, 1))
    assert (verdict.status, verdict.tests_ran, verdict.in_doubt) == ("unresolved", ran, in_doubt)


def test_a_timeout_before_the_tests_start_is_untested():
    for log, ran in {"pip install": False, START: True}.items():
        verdict = task().grade(Completed(None, log.encode(), False, 1))
        assert (verdict.status, verdict.tests_ran) == ("timeout", ran)
