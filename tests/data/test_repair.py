import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from evoshard.data import DEMO

# Correct code ahead of the bug, on which a builder without suspects wastes its first steps.
NOISY = """\
def scale(n):
    n = n if 0 <= n < 100 else 0
    n = n if 0 < n <= 50 else 50
    return n

def adult(age):
    return age > 18
"""
NOISY_CHECKS = ["scale(7) == 7", "scale(18) == 18 and adult(18)", "not adult(17)", "adult(30)"]


def make(source, *checks):
    """A repository with one module and a test for each expression that should be true."""
    Path("repo/tests").mkdir(parents=True)
    Path("repo/lib.py").write_bytes(source.encode())
    Path("repo/tests/__init__.py").touch()
    tests = [f"    def test_{n}(self): self.assertTrue({c})\n" for n, c in enumerate(checks)]
    header = "import unittest\nfrom lib import *\nclass Test(unittest.TestCase):\n"
    Path("repo/tests/test_lib.py").write_text(header + "".join(tests))


def start(statement="", seed="0", **settings):
    Path("statement.txt").write_text(statement)
    settings = {"statement_path": "../statement.txt"} | settings
    settings["statement"] = settings.pop("statement_path")
    env = {f"EVOSHARD_{name.upper()}": str(value) for name, value in settings.items()}
    env |= {"PATH": os.environ["PATH"], "PYTHONPATH": str(DEMO.parent), "PYTHONHASHSEED": seed}
    command = [sys.executable, "-m", "repair"]
    return subprocess.run(command, cwd="repo", env=env, capture_output=True, encoding="utf-8")


def repair(*arguments, **settings):
    done = start(*arguments, **settings)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def library():
    return Path("repo/lib.py").read_bytes().decode()


def files():
    return {path: path.read_bytes() for path in Path("repo").rglob("*") if path.is_file()}


def suspects(note):
    return re.findall(r"^suspect: (.*)$", note, re.MULTILINE)


@pytest.mark.parametrize(
    ("kind", "wrong", "right", "check"),
    [
        ("comparison", "(a) < (b)", "(a) <= (b)", "f(1, 1) and f(1, 2)"),
        ("arithmetic", "a+b", "a-b", "f(5, 3) == 2"),
        ("constant", "a * 3", "a * 2", "f(5, 0) == 10"),
        ("logic", "a or b", "a and b", "f(1, 0) == 0"),
        ("name", "a * a", "b * a", "f(2, 3) == 6"),
        ("swap", "(a + 1) // b", "b // (a + 1)", "f(1, 8) == 4"),
        ("call", "min(a, b)", "max(a, b)", "f(1, 2) == 2"),
    ],
)
def test_each_kind_of_edit_mends_its_kind_of_slip(kind, wrong, right, check):
    make(f"def f(a, b):\n    return {wrong}\n", check)
    repair(tools=kind)
    assert library() == f"def f(a, b):\n    return {right}\n"


def test_an_edit_keeps_every_other_byte_and_leaves_no_files():
    source = "\ufeffdef f(a):\r\n\treturn ('é', a  # a < b\r\n\t\t<   2)[1]  # ü\r\n"
    make(source, "f(2) and f(1) and not f(3)")
    before = files()
    repair()
    assert library() == source.replace("<   2", "<=   2")
    assert files().keys() == before.keys()


def test_a_variable_is_not_replaced_by_one_of_another_type():
    make("def f(a, b, n):\n    return n\n", "f('x', [], 1) == 2")
    assert "Edits tried: 0 " in repair(tools="name")


def test_a_constant_set_on_import_can_be_mended():
    make("WEEK = 6\ndef days(n):\n    return n * WEEK\n", "days(2) == 14", "days(3) == 21")
    repair()
    assert "WEEK = 7" in library()


def test_a_bug_that_stops_the_import_can_be_mended():
    make("LAST = [4, 5][2]\n", "LAST == 5")
    repair()
    assert library() == "LAST = [4, 5][1]\n"


def test_only_the_given_tools_are_used_and_unknown_ones_are_named():
    make(NOISY, *NOISY_CHECKS)
    assert "unknown tool 'bash'" in repair(tools="bash, swap")
    assert library() == NOISY
    repair(tools="bash")
    assert "age >= 18" in library()


def test_a_researcher_lets_a_builder_succeed_in_few_steps():
    make(NOISY, *NOISY_CHECKS, "scale(1) == 1", "scale(2) == 2", "scale(3) == 3")
    assert "Edits tried: 3 " in repair(max_steps=3)
    assert library() == NOISY
    note = repair(role="researcher")
    assert suspects(note)[0] == "lib.py:7"
    repair(note, max_steps=3, role="refiner")
    assert "age >= 18" in library()


def test_a_line_that_two_notes_suspect_is_tried_first():
    make(NOISY, *NOISY_CHECKS)
    notes = "suspect: lib.py:2\nsuspect: lib.py:7\n\nsuspect: lib.py:3\nsuspect: lib.py:7\n"
    repair(notes, max_steps=1)
    assert "age >= 18" in library()


def test_suspects_outside_the_library_are_passed_over():
    make(NOISY, *NOISY_CHECKS)
    notes = "suspect: tests/test_lib.py:5\nsuspect: ../x.py:1\nsuspect: lib.py:99\n"
    repair(notes + "suspect: lib.py:7", max_steps=1)
    assert "age >= 18" in library()


def test_a_gate_loop_goes_on_where_the_builder_stopped():
    make(NOISY, *NOISY_CHECKS)
    needed = int(re.search(r"tried: (\d+)", repair())[1])
    Path("repo/lib.py").write_text(NOISY)
    feedback, spent = "", 0
    while feedback != "PROCEED" and spent <= needed:
        note = repair(feedback, max_steps=6)
        spent += int(re.search(r"tried: (\d+)", note)[1])
        feedback = repair(note, role="gate").splitlines()[-1]
        assert feedback == "PROCEED" or feedback.startswith("RELOOP: ")
    assert spent == needed > 12


def test_a_line_exhausted_with_one_tool_is_still_open_to_others():
    make(NOISY, *NOISY_CHECKS)
    note = repair(tools="swap")
    assert "Edits tried: 0 " in repair(note, tools="swap")
    repair(note, tools="comparison")
    assert "age >= 18" in library()


def test_two_bugs_take_two_calls():
    source = "def f(a):\n    return a > 1\ndef g(a):\n    return a > 2\n"
    make(source, "f(1) and f(5)", "g(2) and g(5)")
    note = repair()
    assert library().count(">=") == 1
    repair(note)
    assert library() == source.replace(">", ">=")


def test_an_edit_that_breaks_a_passing_test_is_not_kept():
    make("def f():\n    return 1\n", "f() == 1", "f() == 2", "f() > 1")
    assert "Changed nothing" in repair()
    assert "return 1" in library()


@pytest.mark.parametrize("body", ["n += 0", "print(n)", "text += text"])
def test_endless_and_greedy_code_counts_as_a_failure(body):
    source = f"def f(n, text):\n    while n >= 0:\n        {body}\n    return True\n"
    make(source, "f(0, 'x')")
    assert "Visible tests that fail: 0" in repair(tools="comparison")


def test_the_strategist_follows_names_and_the_analyst_tracebacks():
    make("def f(a):\n    return a + 1\ndef g(a):\n    return 1 // a\n", "g(f(-1))")
    assert suspects(repair("f(-1) is wrong", role="strategist")) == ["lib.py:2"]
    assert suspects(repair(role="failure_analyst"))[0] == "lib.py:4"


def test_reviewers_report_on_the_diff():
    make(NOISY, *NOISY_CHECKS)
    assert "No diff to review" in repair(role="health_checker")
    git = ["git", "-C", "repo", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run(git + arguments, check=True, capture_output=True)
    repair()
    assert "+    return age >= 18" in repair(role="code_reviewer")
    assert "tests that run lib.py:7: 3" in repair(role="adversarial_tester")


@pytest.mark.parametrize("role", ["researcher", "gate", "poet"])
def test_other_roles_change_nothing_even_when_a_test_writes(role):
    make(NOISY, *NOISY_CHECKS, "open('litter', 'w').write('x')")
    before = files()
    assert "4 of 5 visible tests pass" in repair(role=role)
    assert files() == before


def test_the_hash_seed_makes_no_difference():
    make("", *(f"next(iter(set('abcd'))) == '{letter}'" for letter in "abcd"))
    assert len({repair(role="researcher", seed=seed) for seed in "123"}) == 1


def test_a_repository_without_tests_is_declined_and_passes_the_gate():
    Path("repo").mkdir()
    assert "no tests" in repair()
    assert repair(role="gate").splitlines()[-1] == "PROCEED"


def test_a_huge_repository_is_declined():
    make(NOISY + "#" * 600_000, *NOISY_CHECKS)
    assert "Cannot work on this repository" in repair()


@pytest.mark.parametrize("setting", [{"max_steps": "many"}, {"statement_path": "missing.txt"}])
def test_a_bad_setting_is_named(setting):
    make(NOISY, *NOISY_CHECKS)
    done = start(**setting)
    assert done.returncode == 1
    assert f"is {next(iter(setting.values()))!r}" in done.stderr
