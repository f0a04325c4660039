"""Own tasks with a commit, a setup command, a Dockerfile or required tests."""

import subprocess
from pathlib import Path

import pytest

from evoshard import Refused, WorkRemains
from evoshard.files.archives import unpack
from evoshard.suites import junit
from evoshard.suites.load import load_suite
from tests.mining.histories import BY_STATUS, History
from tests.support import BASE_IMAGE, attempt, run_plainly, statuses, write, write_yaml


@pytest.fixture
def shop():
    return History()


def listed(*tasks, **shared):
    content = {"repo": "shop", "statement": "Fix it.", "test_command": BY_STATUS} | shared
    content["tasks"] = [{"id": f"t{n}"} | task for n, task in enumerate(tasks or [{}])]
    return write_yaml("tasks.yaml", content)


def fixing(commit):
    return {"commit": f"{commit}~", "tests_commit": commit}


def test_a_commit_gives_its_files_as_they_were_whatever_the_checkout_holds(shop):
    (shop.path / "link").symlink_to("old.c")
    write(shop.path / "run", "").chmod(0o755)
    first = shop.commit("More", {".gitattributes": "tests export-ignore\n*.c eol=crlf\n"})
    digest = load_suite(listed(commit=first)).source.digest
    shop.fix("tax"), write(shop.path / "old.c", "edited")

    suite = load_suite(listed(commit=first[:8]))
    files = {each.name: each for each in unpack(suite.instances["t0"].files.archive())}
    assert sorted(files) == [".gitattributes", "link", "old.c", "run", "tests/old.sh"]
    assert files["old.c"].content == b"right\n"
    assert (files["link"].link, files["run"].mode) == ("old.c", 0o755)
    assert suite.source.digest == digest != load_suite(listed(commit="main")).source.digest


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"commit": "1234567"}, "task 1: commit '1234567' is not one commit"),
        ({"commit": "--all"}, "is not one commit"),
        ({"commit": "main", "repo": "."}, "has a commit, but .* is not a git repository"),
        ({"tests_commit": "main"}, "needs the commit"),
        ({"test_files": ["a"]}, "tests_commit"),
        ({"image": "a", "dockerfile": "tasks.yaml"}, "Keep one"),
        ({"dockerfile": "shop/old.c"}, "has no FROM line"),
        ({"setup": "make", "repo_has_fix": True, "gold_patch": "tasks.yaml"}, "may hold the fix"),
        ({"date": "01/02/2024"}, "is not a date. Write it like"),
        ({"required_tests": "tasks.yaml"}, "fail_to_pass is missing"),
    ],
)
def test_a_bad_task_is_refused(shop, settings, message):
    with pytest.raises(Refused, match=message):
        load_suite(listed(**settings))


def test_the_tests_of_the_commit_take_the_place_of_the_agents(shop):
    tasks = listed(fixing(shop.fix("tax")))
    assert attempt(tasks, "cmd:echo right >tax.c; echo false >tests/own.sh").status == "resolved"
    assert attempt(tasks, "cmd:echo right >tax.c; rm old.c tests/old.sh").status == "unresolved"


@pytest.mark.parametrize(
    "kind", ["local", pytest.param("docker", marks=pytest.mark.thorough)], indirect=True
)
def test_commits_with_the_same_dependencies_share_an_environment_from_their_past(shop, kind):
    shop.commit("Depend", {"requirements.txt": "one\n", "gone.c": "x"})
    shop.commit("Tidy", {"gone.c": None})
    first, second = shop.fix("tax"), shop.fix("cart")
    shop.commit("Depend on more", {"requirements.txt": "two\n"})
    tasks = listed(
        *map(fixing, (first, second, shop.fix("till"))),
        setup="mkdir -p lib/tests\ncp requirements.txt lib/tests/installed\nls >lib/seen",
        test_command=f"cmp requirements.txt lib/tests/installed && {BY_STATUS}",
        **{"image": BASE_IMAGE} if kind == "docker" else {},
    )
    one, two, three = load_suite(tasks).instances.values()
    assert one.environment == two.environment != three.environment

    fix = "[ ! -e gone.c ] && ! grep tax lib/seen && touch lib/seen lib/new && echo right >cart.c"
    try:
        record = attempt(tasks, f"cmd:{fix}", ids=["t1"])
    finally:
        if two.image:
            subprocess.run(["docker", "rmi", two.image], capture_output=True)
    assert record.status == "resolved" and b"lib/" not in record.patch


@pytest.mark.thorough
def test_setup_runs_once_and_its_failure_is_no_score(shop):
    tally = Path("tally").absolute()
    tasks = [fixing(shop.fix("tax")), fixing(shop.fix("cart"))]
    run_plainly(tasks=listed(*tasks, setup=f"echo >>{tally}"), agent="noop", out="once")
    assert (tally.read_text(), set(statuses("once").values())) == ("\n", {"unresolved"})
    with pytest.raises(WorkRemains, match="No way"):
        run_plainly(
            tasks=listed(*tasks, setup="echo No way; seq -f %040g 20; false"),
            agent="noop",
            out="never",
        )


@pytest.mark.thorough
def test_a_script_that_setup_runs_is_a_dependency_file(shop):
    shop.commit("Script", {"bin/bootstrap": "echo >made"})
    tasks = listed(fixing(shop.fix("tax")), setup="sh bin/bootstrap", test_command="[ -e made ]")
    assert attempt(tasks, "noop").status == "resolved"


@pytest.mark.thorough
def test_local_setup_installs_into_a_virtualenv_of_its_own(shop):
    shop.commit("Python", {"calc.py": ""})
    site = "$(python -c 'import site; print(site.getsitepackages()[0])')"
    setup = f'case {site} in "$PWD"*|*/environments/*) echo >{site}/made_by_setup.py;; esac'
    command = "python -c 'import made_by_setup, calc; assert calc.fixed'"
    tasks = listed(commit="main", setup=setup, test_command=command)
    assert attempt(tasks, "cmd:echo fixed = 1 >calc.py").status == "resolved"


@pytest.mark.thorough
def test_a_dockerfile_builds_the_image_and_later_code_in_it_is_removed(shop, rebuilt):
    later = "mkdir -p /testbed/tests && cd /testbed && touch tax.c tests/tax.sh"
    write("Dockerfile", f"FROM {BASE_IMAGE}\nCOPY old.c /copied\nRUN {later}\n")
    tasks = listed(fixing(shop.fix("tax")), dockerfile="Dockerfile")
    record = attempt(tasks, "cmd:[ ! -e tax.c -a ! -e tests/tax.sh ] && cp /copied tax.c")
    subprocess.run(["docker", "rmi", load_suite(tasks).instances["t0"].image], capture_output=True)
    assert record.status == "resolved"


def test_only_a_report_that_the_tests_wrote_counts(project):
    report = "<testsuite><testcase classname='$PWD/calc' name='adds'/></testsuite>"
    write(project.path / "required.yaml", "fail_to_pass: ['calc::adds']")
    command = f'! python check.py || echo "{report}" >report.xml'
    tasks = project.tasks(required_tests="required.yaml", test_command=command)
    assert attempt(tasks, "gold").status == "resolved"
    forged = attempt(tasks, f'cmd:echo "{report.replace("$PWD/", "")}" >forged.xml')
    assert forged.status == "unresolved" and "no JUnit XML" in forged.detail


def test_other_passes_do_not_stand_in_for_a_test_that_did_not_load(project):
    write(project.path / "required.yaml", "{fail_to_pass: [adds], all_pass: 1}")
    command = "echo \"<testcase name='other'/>\" >report.xml; python check.py"
    tasks = project.tasks(required_tests="required.yaml", test_command=command)
    assert attempt(tasks, "cmd:echo >>calc.py").status == "unresolved"


def test_junit_reports_give_the_worst_result_of_each_name():
    first = b"""<?xml version="1.0"?><testsuites name="all"><testsuite name="pytest">
        <testcase classname="m" name="twice"><error/></testcase>
        <testcase classname="m" name="later"><skipped/></testcase></testsuite>
        <testsuite name="A"><testsuite name="B"><testcase classname="A" name="deep">
        <system-out>failure</system-out></testcase></testsuite></testsuite></testsuites>"""
    second = b"<testsuite><testcase classname='m' name='twice (2)'/></testsuite>"
    assert junit.parse([first, b"<testsuite><testcase name='cut'/>", second]) == {
        "m::twice": "failed",
        "m::later": "skipped",
        "A::B::deep": "passed",
    }
