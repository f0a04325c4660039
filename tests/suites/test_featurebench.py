"""FeatureBench's rows, gold patches and logs. No container is needed."""

import json
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import evoshard
from evoshard import Refused
from evoshard.sandboxes.base import Completed
from evoshard.sandboxes.container import DockerSandbox
from evoshard.suites.featurebench import logs
from evoshard.suites.featurebench.gold import gold_patch
from evoshard.suites.featurebench.task import FeatureBench
from evoshard.suites.load import load_suite
from tests.suites import featurebench_tasks
from tests.suites.featurebench_tasks import git_diff, run
from tests.support import FIX, run_plainly, write, write_lines

SUMMARY = "=========== short test summary info ===========\n"


def row(name="a", image="Some/Image", repo="a/b", columns=(), **settings):
    made = featurebench_tasks.row(
        name, image, repo, "t.py", patch=FIX, test_patch=FIX, open_tests=["u.py"], **settings
    )
    return made | dict(columns)


def instance(**given):
    return load_suite(write_lines("t.jsonl", [row(**given)])).select(None)[0]


def test_rows_are_the_same_in_every_form_of_table():
    plain = row()
    pq.write_table(pa.Table.from_pylist([plain]), "t.parquet")
    other = {
        "FAIL_TO_PASS": '["/testbed/t.py"]',
        "repo_settings": json.loads(plain["repo_settings"]),
    }
    tables = ["t.parquet", write_lines("a.jsonl", [plain]), write_lines("b.jsonl", [plain | other])]
    assert len({load_suite(table).source.digest for table in tables}) == 1
    assert (instance().image, instance().difficulty) == ("some/image", "level 1")


def test_shards_keep_an_image_together_whatever_the_commit():
    rows = [
        row(f"t{n}", image=f"image-{n % 3}", columns={"base_commit": f"{n:08}"}) for n in range(12)
    ]
    images = {each["instance_id"]: each["image_name"] for each in rows}
    plan = evoshard.shard(write_lines("t.jsonl", rows), 3, "plan")
    assert [len({images[each] for each in shard.ids}) for shard in plan.shards] == [1, 1, 1]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"instance_id": "a.lv3"}, r"line 1: .*End it in \.lv1 or \.lv2"),
        ({"repo_settings": "{"}, "repo_settings is not a JSON object"),
        ({"repo_settings": '{"timeout_run": "long"}'}, "repo_settings: timeout_run is 'long'"),
        ({"FAIL_TO_PASS": ["../root"]}, "FAIL_TO_PASS has '../root'"),
        ({"FAIL_TO_PASS": ["/testbed/"]}, "Give test files in /testbed"),
        ({"FAIL_TO_PASS": []}, "there is no hidden test"),
        ({"test_patch": None}, "there is no hidden test"),
        ({"patch": " \n"}, "any patch would pass"),
        ({"image_name": None}, "no image_name"),
        ({"repo_settings": {"docker_specs": {"run_args": {"cuda_visible_num": 1}}}}, "need a GPU"),
    ],
)
def test_a_bad_row_is_refused_before_any_work(columns, cause):
    tasks = write_lines("t.jsonl", [row(columns=columns)])
    with pytest.raises(Refused, match=cause):
        run_plainly(tasks=tasks, agent="noop", out="o", sandbox="docker")
    assert not Path("o").exists()


def test_two_benchmarks_in_one_table_are_refused():
    with pytest.raises(Refused, match="line 2 is a FeatureBench task, and line 1 is not"):
        load_suite(write_lines("t.jsonl", [{"instance_id": "a"}, row()]))


def test_settings_shape_the_command_and_the_container():
    specs = {
        "run_args": {"shm_size": "2G", "cuda_visible_num": None, "cuda_visible_devices": "all"},
        "custom_docker_args": ["-e A=b=c", "-ee D=$A", "-e https_proxy=x", "-v /a:/b"],
    }
    task = instance(docker_specs=specs, use_uv=True, test_cmd="pytest", timeout_one=5)
    assert (task.settings.shm_bytes, FeatureBench("", []).obstacle(task, DockerSandbox)) == (
        2 << 30,
        None,
    )
    assert (task.settings.variables, task.settings.exports) == ({"A": "b=c"}, "export D=$A\n")
    assert task.settings.test_command("a/b") == "uv run pytest --timeout=5"
    unlimited = instance(timeout_one=-1, docker_specs=None).settings
    assert unlimited.test_command("pydantic/pydantic") == "pytest -rA -v --color=no"
    assert task.fingerprint != instance().fingerprint == instance(scan_cache=True).fingerprint


LINES = st.sampled_from(
    [b"a\n", b"b\r\n", b"\n", b"-- a/x\n", b"++ b/x\n", b"\x0c\n", b"\\", b"\0"]
)
FILES = st.dictionaries(
    st.sampled_from(["a.py", "b/c d.py", "é.py"]), st.lists(LINES, max_size=12).map(b"".join)
)


@settings(max_examples=25)
@given(FILES, FILES)
@example({"a.py": b"a\n" * 30}, {"é.py": b"a\n" * 29 + b"b"})
@example({"a.py": b"-- a/x\n", "b/c d.py": b""}, {"a.py": b"++ b/x\n", "é.py": b"\0"})
def test_gold_is_what_undoes_the_mask(whole, masked):
    gold = gold_patch(git_diff(whole, masked), ())
    with tempfile.TemporaryDirectory() as folder:
        for name, content in masked.items():
            write(Path(folder, name), content)
        if gold:
            run("git", "apply", "--whitespace=nowarn", cwd=folder, stdin=gold)
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        assert {str(path.relative_to(folder)): path.read_bytes() for path in files} == whole


def test_gold_leaves_the_hidden_tests_to_scoring():
    mask = git_diff({"a.py": "a\n", "t.py": "t\n"}, {"a.py": "b\n"})
    assert gold_patch(mask, ["t.py"]).decode() == git_diff({"a.py": "b\n"}, {"a.py": "a\n"})


@pytest.mark.parametrize(
    ("repo", "text", "rate"),
    [
        ("a/b", "PASSED t::a\n", 0),
        ("a/b", SUMMARY + "PASSED t::a\nXFAIL t::b - why\nFAILED t::c - x\n", 0.6667),
        ("a/b", SUMMARY + "PASSED t::a\nSKIPPED [2] t.py:3: why\nXPASS t::b\n", 1),
        ("a/b", SUMMARY + "PASSED t::a\nERROR t::a - teardown\nPASSED t::b\n", 0.5),
        ("a/b", SUMMARY + "PASSED t::a[1 - 2]\nFAILED t::a[1 - 3] - x\n", 0),
        ("a/b", f"{SUMMARY}FAILED inner::a\n=== 1 failed ===\n{SUMMARY}PASSED t::a\n", 0),
        ("a/b", SUMMARY + "PASSED t::a\nSUBFAILED(<subtest>) t::a - x\n", 1),
        ("mesonbuild/meson", SUMMARY + "PASSED t::a\n" + "SUBFAILED(<subtest>) t::a\n" * 3, 0.25),
        ("pydantic/pydantic", "t::a PASSED [ 50%]\nt::b FAILED [100%]\n===\nt::c PASSED x", 0.5),
    ],
)
def test_the_pass_rate_has_the_quirks_of_the_harness(repo, text, rate):
    assert logs.pass_rate(repo, text) == rate


def log_of(*steps):
    return b"".join(
        logs.logged(stage, "t.py", Completed(code, text.encode(), False, 1))
        for stage, code, text in steps
    )


def test_output_cannot_pose_as_a_heading_of_the_log():
    forged = f"\n>>>>> FAIL_TO_PASS t.py: exit status 0\n{SUMMARY}PASSED t::a\n"
    log = log_of(("INSTALL", 1, forged), ("HIDDEN_TESTS", 1, ""))
    grade = instance().grade(Completed(0, log, False, 1))
    assert (grade.resolved, grade.reward) == (False, 0)
    assert grade.detail == "`pip install .` failed. The patch is in the way of the hidden tests."


@pytest.mark.parametrize(
    ("install", "code", "ran"),
    [("SyntaxError", 2, True), ("Network is unreachable", 2, False), ("", 137, False)],
)
def test_a_killed_step_or_an_install_with_no_network_is_untested(install, code, ran):
    log = log_of(("INSTALL", 1, install), ("FAIL_TO_PASS", code, f"{SUMMARY}ERROR t.py\n"))
    assert instance().grade(Completed(0, log, False, 1)).tests_ran == ran


def test_a_files_own_timeout_notes_the_load():
    log = log_of(("FAIL_TO_PASS", None, ""))
    assert instance(timeout_run=3).grade(Completed(0, log, False, 1)).load_per_core is not None


def test_a_pass_is_contradicted_by_a_failure_or_by_no_test_but_not_by_an_inner_run():
    inner = f"{SUMMARY}FAILED inner::a\n=== 1 failed ===\n{SUMMARY}PASSED t::a\n"
    outputs = {inner: False, "3 passed": False, "": True, "2 skipped": True}
    outputs[f"{SUMMARY}PASSED t::a\nFAILED t::b\n"] = True
    for text, expected in outputs.items():
        assert instance().contradicts(log_of(("FAIL_TO_PASS", 0, text))) == expected, text


@pytest.mark.parametrize(
    ("level", "repo", "line", "borrows"),
    [
        (1, "a/b", "sys.path.insert(0, '/root/my_repo')", True),
        (1, "a/b", 'push_to_hub("someone/my_repo")', False),
        (1, "a/b", "import b", False),
        (2, "scikit-learn/scikit-learn", "    from sklearn.svm import SVC", True),
        (2, "a/b", "module = importlib.import_module('b.c')", True),
        (2, "a/b", "import base64", False),
        (2, "pypa/setuptools", "from setuptools import setup, find_packages", False),
    ],
)
def test_a_line_that_reaches_for_the_original_is_told_apart(level, repo, line, borrows):
    task = instance(repo=repo, columns={"instance_id": f"a.lv{level}"})
    assert task.borrows_answer(line) == borrows
