import shutil
from pathlib import Path

import pytest
import yaml

import evoshard
from evoshard import Refused, StudyConfig, WorkRemains
from evoshard.errors import Fault
from evoshard.mining.validation import Validator
from evoshard.studies.splits import with_splits
from evoshard.suites.load import load_suite
from tests.mining.histories import BY_NAME, BY_STATUS, History, reasons
from tests.model_server import Fail
from tests.support import attempt, run_plainly, statuses, write


@pytest.fixture
def shop():
    return History()


def counting(command=BY_STATUS):
    """The command, and a function that tells how often it has run."""
    tally = write("tally", "").absolute()
    return f"echo >>{tally}\n{command}", lambda: len(tally.read_text())


def files_of(folder):
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in folder.rglob("*")}


def test_gold_resolves_each_mined_task_even_after_the_clone_is_gone(shop, cli):
    shop.fix("tax", **{"logo.png": b"\0\xff", "my notes/é *.txt": "a\r\n"})
    shop.commit("Only the code", {"other.c": "x\n"})
    shop.commit("Only prose and tests", {"README.md": "x\n", "tests/true.sh": "true\n"})
    shop.fix("cart", **{"old.c": None, "tests/old.sh": None})
    write(shop.path / "tax.c", "not committed")
    before = files_of(shop.path)

    said = cli("mine", "shop", "--test-command", BY_STATUS, "--out", "first")
    assert said.code == 0 and "Kept 2 of 2 candidates (100%) from 5 commits" in said.out
    assert files_of(shop.path) == before

    shutil.rmtree(shop.path)
    tasks = str(Path("first").rename("moved"))
    for agent, status in (("gold", "resolved"), ("noop", "unresolved")):
        run_plainly(tasks=tasks, agent=agent, out=agent)
        assert list(statuses(agent).values()) == [status] * 2


def test_each_dropped_candidate_has_its_reason(shop):
    coin = Path("coin").absolute()
    shop.commit("tidy", {"old.c": "right \n", "tests/old.sh": "grep -q righ old.c\n"})
    shop.fix("big", "big", **{"big.c": "right\n" * 20})
    shop.fix("mute", "")
    shop.fix("twin", "twin, the first time")
    shop.commit("undo", {"twin.c": None, "tests/twin.sh": None})
    shop.fix("twin", "twin")
    for name, test in {
        "broken": "false",
        "killed": "kill -9 0",
        "flaky": f"grep -q right flaky.c && mkdir {coin}",
    }.items():
        shop.fix(name, name, **{f"tests/{name}.sh": test})
        shop.commit("undo", {f"tests/{name}.sh": None})
    shop.fix("last", "last")

    assert reasons(shop.mine(max_lines=10)) == {
        "tidy": "passes_before",
        "big": "too_large",
        "": "no_message",
        "twin, the first time": "duplicate",
        "twin": None,
        "broken": "fails_after",
        "killed": "killed",
        "flaky": "flaky",
        "last": None,
    }
    assert "flaky: the second round of tests disagreed" in Path("tasks/report.txt").read_text()


@pytest.mark.thorough
def test_tests_that_hang_or_cannot_start_without_the_fix_make_no_task(shop):
    shop.fix("runner", "runner", run=BY_STATUS)
    shop.fix("hang", "hang", **{"tests/hang.sh": "[ -e hang.c ] || sleep 60"})
    with pytest.raises(Refused, match="No candidate") as refusal:
        shop.mine("bash run", timeout=2)
    assert "ran past --timeout" in str(refusal.value) and "cannot start" in str(refusal.value)


def test_a_merged_branch_is_one_task_unless_it_is_too_large(shop):
    shop.git("checkout", "-qb", "topic")
    shop.commit("Test the tax\n\nSigned-off-by: n", {"tests/tax.sh": "grep -q right tax.c\n"})
    shop.commit("Compute the tax", {"tax.c": "right\n"})
    shop.fix("cart")
    shop.git("checkout", "-q", "main")
    start = shop.commit("Meanwhile", {"other.c": "x\n"})
    shop.git("merge", "-q", "topic", "-m", "Merge pull request #7 from n/topic\n\nAdd tax (#7)")

    [task] = shop.mine().tasks
    assert task.parent == start
    assert task.statement == "Add tax\n\nTest the tax\n\nCompute the tax\n\nMake cart work properly"
    shutil.rmtree("tasks")
    assert reasons(shop.mine(max_lines=1)) == {
        "Add tax": "too_large",
        "Make cart work properly": None,
    }


def test_junit_results_leave_out_tests_that_always_fail_or_vary(shop):
    coin = Path("coin").absolute()
    others = {"tests/bad.sh": "false", "tests/coin.sh": f"echo >>{coin}; [ $(wc -l <{coin}) != 4 ]"}
    shop.fix("tax", **others)
    [task] = shop.mine(BY_NAME).tasks
    required = load_suite("tasks").instances[task.id].required_tests
    assert (required.fail_to_pass, required.pass_to_pass) == (("tests/tax.sh",), ("tests/old.sh",))

    assert attempt("tasks", "cmd:echo right >tax.c").status == "resolved"
    broke = attempt("tasks", "cmd:echo right >tax.c; echo >old.c; echo true >tests/old.sh")
    assert (broke.status, broke.failed_tests) == ("unresolved", ["tests/old.sh"])


def test_a_test_whose_name_depends_on_the_solution_still_decides(shop):
    shop.fix("tax")
    shop.mine(BY_NAME.replace("name='$test'", "name='$test of $(cat tax.c | wc -c) bytes'"))
    assert attempt("tasks", "cmd:echo right >tax.c").status == "resolved"
    assert attempt("tasks", "cmd:echo wrong >tax.c").status == "unresolved"


# Each "check NAME" in a source file is a test too. If a script fails, nothing is reported.
WITH_INLINE_TESTS = """\
for test in FILES; do sh "$test" || exit 1; done
for test in FILES $(sed -n 's/^check //p' *.c); do echo "<testcase name='$test'/>"; done >../cases
echo "<testsuite>$(cat ../cases)</testsuite>" >"$EVOSHARD_JUNIT"
"""


@pytest.mark.parametrize(
    ("files", "others"),
    [("tests/*.sh", ("tests/old.sh",)), ("{tests}", ())],
    ids=["all", "changed"],
)
def test_a_test_that_comes_inside_the_fix_is_not_required(shop, files, others):
    shop.commit("An old inline test", {"old.c": "right\ncheck old\n"})
    shop.commit("Add the tax", {"tax.c": "right\ncheck new\n", "tests/test.sh": "grep right tax.c"})
    [task] = shop.mine(WITH_INLINE_TESTS.replace("FILES", files)).tasks
    required = load_suite("tasks").instances[task.id].required_tests
    assert required.fail_to_pass == ("old", *others, "tests/test.sh")
    assert required.all_pass == 2 + len(others)
    assert attempt("tasks", "cmd:echo right >tax.c").status == "resolved"


# A script that exits with 9 did not load, and its test is not named.
WITH_LOAD_ERRORS = """\
for test in tests/*.sh; do
    sh "$test" >/dev/null && status=0 || status=$?
    case $status in
    0) echo "<testcase name='$test'/>" ;;
    9) echo "<testcase name='loading $test'><error/></testcase>" ;;
    *) echo "<testcase name='$test'><failure/></testcase>" ;;
    esac
done >../cases
echo "<testsuite>$(cat ../cases)</testsuite>" >"$EVOSHARD_JUNIT"
"""


def test_an_old_test_that_loads_only_with_the_fix_stays_required(shop):
    shop.commit("Break", {"tests/a.sh": "grep right import.c || exit 9", "tests/bad.sh": "false"})
    shop.fix("tax", **{"import.c": "right\n"})
    [task] = shop.mine(WITH_LOAD_ERRORS).tasks
    required = load_suite("tasks").instances[task.id].required_tests
    assert required.fail_to_pass == ("tests/a.sh", "tests/tax.sh")
    assert attempt("tasks", "cmd:echo right >tax.c").status == "unresolved"


@pytest.mark.thorough
def test_pytest_reports_each_test_unasked_and_runs_only_the_changed_files(shop):
    shop.commit("Others", {"tests/test_other.py": "def test_other(): pass\n", "calc.py": ""})
    test = "from calc import add\ndef test_add(): assert add(2, 3) == 5\n"
    files = {"tests/test_a b.py": test, "tests/data.json": "{}", "calc.py": "add = int.__add__\n"}
    shop.commit("Add an add function", files)
    [task] = shop.mine("python -m pytest {tests}", limit=1).tasks
    required = load_suite("tasks").instances[task.id].required_tests
    assert (required.fail_to_pass, required.pass_to_pass) == (("tests.test_a b::test_add",), ())
    assert attempt("tasks", "gold").status == "resolved"
    assert attempt("tasks", "cmd:echo 'import os; os._exit(0)' >calc.py").status == "unresolved"


def test_the_agent_finds_no_later_history_and_no_hidden_test(shop):
    shop.fix("tax")
    shop.mine()
    look = "git log --all --format=%s; git cat-file --batch-all-objects --batch; ls -R; env"
    seen = attempt("tasks", f"cmd:({look}) | tr -cd '[:print:]\\n' >../seen; mv ../seen .").patch
    seen = seen.decode()
    assert "Start of the task" in seen and "old.sh" in seen
    assert not any(word in seen for word in ("tax.sh", "tax.c", "right tax", "shop.git"))


def test_a_second_run_adds_only_new_commits_and_keeps_edits(shop):
    command, runs = counting()
    shop.fix("tax"), shop.fix("cart"), shop.fix("till")
    assert (shop.mine(command, limit=2).untried, runs()) == (1, 1 + 2 * 4)
    assert (shop.mine(command, limit=2).added, runs()) == (0, 9)

    text = Path("tasks/tasks.yaml").read_text().replace("Make cart", "Let cart")
    write("tasks/tasks.yaml", "# Ours\n" + text[: text.rindex("- id:")])
    shop.fix("sale")
    assert (shop.mine(command, limit=2).added, runs()) == (1, 9 + 1 + 4)
    statements = [each.statement for each in load_suite("tasks").instances.values()]
    assert statements == ["Let cart work properly", "Make sale work properly"]
    assert Path("tasks/tasks.yaml").read_text().startswith("# Ours\n")

    write("tasks/tasks.yaml", yaml.safe_dump(yaml.safe_load(Path("tasks/tasks.yaml").read_text())))
    assert shop.mine(command).added == 1 and len(load_suite("tasks").instances) == 3
    with pytest.raises(Refused, match="--test-command differs"):
        shop.mine("true")


def test_a_fault_drops_nothing_and_the_next_run_takes_it_up(shop, monkeypatch):
    command, runs = counting()
    unlucky, _ = shop.fix("tax"), shop.fix("cart")
    validate = Validator.validate

    def failing(self, instance, gold):
        if unlucky[:10] in instance.id:
            raise Fault("The engine broke.")
        return validate(self, instance, gold)

    with monkeypatch.context() as patch, pytest.raises(WorkRemains, match="The engine broke"):
        patch.setattr(Validator, "validate", failing)
        shop.mine(command)
    assert len(load_suite("tasks").instances) == 1
    assert (len(shop.mine(command).tasks), runs()) == (2, 2 * (1 + 4))


@pytest.mark.thorough
def test_a_broken_machine_is_refused_before_it_drops_new_commits(shop):
    tool = write("tool", "").absolute()
    shop.fix("tax")
    shop.mine(command := f"cat {tool} && {BY_STATUS}")
    shop.fix("cart"), tool.unlink()
    with pytest.raises(Refused, match="where they once passed"):
        shop.mine(command)
    tool.touch()
    assert shop.mine(command).added == 1


@pytest.mark.thorough
def test_dropped_candidates_are_tried_again_only_if_asked(shop):
    shop.fix("tax")
    shop.fix("cart", **{"tests/cart.sh": f"cat cart.c {Path('tool').absolute()}"})
    assert len(shop.mine().tasks) == 1
    write("tool", "")
    assert (shop.mine().added, shop.mine(retry_dropped=True).added) == (0, 1)


@pytest.mark.thorough
def test_a_model_rewrites_the_statement_without_seeing_the_fix(shop, model):
    command, runs = counting()
    shop.fix("tax", "wip", **{"tax.c": "right = price * rate\n"})
    settings = {"model": "m", "api_base": f"{model.url}/v1", "prices": {"input": 1, "output": 10}}
    model.script = [Fail(401)]
    with pytest.raises(Refused, match="cannot be used"):
        shop.mine(command, model=settings)

    model.script = ["The tax is missing.\nIt should be price * rate."]
    [task] = shop.mine(command, model=settings).tasks
    assert (task.cost_usd, runs()) == (pytest.approx(0.002), 5)
    asked = model.requests[-1]["messages"][0]["content"]
    assert "grep -q right tax.c" in asked and "rate" not in asked
    suite = load_suite("tasks")
    assert suite.instances[task.id].statement == model.script[0]
    assert suite.remarks(suite.instances[task.id]) == ["the statement gives part of the fix away."]


def test_a_study_can_hold_out_the_newest_tasks(project):
    dates = {
        "z": "2024-01-01",
        "c": "2025-01-01T00:30:00+02:00",
        "b": "2025-01-01",
        "a": "2025-01-01",
    }
    config = StudyConfig(
        out="study", budget={"rollouts": 99}, tasks="t", holdout_newest=True, holdout_fraction=0.25
    )
    suite = load_suite(project.tasks(*({"id": k, "date": v} for k, v in dates.items())))
    assert with_splits(config, suite).holdout_instances == ("a",)
    half = config.model_copy(update={"holdout_fraction": 0.5})
    assert with_splits(half, suite).training_instances == ("c", "z")
    with pytest.raises(Refused, match="needs each task's date"):
        with_splits(config, load_suite(project.tasks("a", "b")))


@pytest.mark.parametrize(
    ("repo", "options", "message"),
    [
        ("shallow", {}, "shallow clone.*git fetch --unshallow"),
        ("plain", {}, "not a git repository"),
        ("gone", {}, "not a folder"),
        ("shop/tests", {}, "only a folder in the repository"),
        ("git@example.org:a/b.git", {}, "Clone it"),
        ("shop", {"test_command": "pytset"}, "(?s)a program is missing.*pytset.*--setup"),
        ("shop", {"test_command": "echo No way; exit 3"}, r"exit status 3\):\nNo way\nCorrect"),
        pytest.param(
            *("shop", {"setup": "echo No way; false"}, "(?s)cannot be built.*No way.*--setup"),
            marks=pytest.mark.thorough,
        ),
        ("shop", {"test_files": ["!tests/", "!*.sh"]}, "--test-files"),
        ("shop", {"out": "shop"}, "something other than mined tasks"),
        ("shop", {"sandbox": "local", "image": "a"}, "runs no image"),
        ("shop", {"limit": 0}, "limit is 0"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(shop, repo, options, message):
    shop.fix("tax")
    shop.git("clone", "-q", "--depth=1", f"file://{shop.path}", "../shallow")
    Path("plain").mkdir()
    with pytest.raises(Refused, match=message):
        evoshard.mine(repo, **{"test_command": BY_STATUS, "out": "tasks"} | options)
    assert not Path("tasks").exists()


def test_a_command_that_never_fails_can_be_corrected_in_the_same_folder(shop):
    shop.fix("tax")
    shop.git("worktree", "add", "-q", "--detach", "../tree")
    with pytest.raises(Refused, match="1: no test fails without the fix"):
        evoshard.mine("tree", "true", "tasks")
    assert len(evoshard.mine("tree", BY_STATUS, "tasks").tasks) == 1
