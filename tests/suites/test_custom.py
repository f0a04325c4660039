import subprocess
import tarfile
from io import BytesIO

import pytest

from evoshard import Refused, WorkRemains
from evoshard.errors import Fault
from evoshard.suites.load import load_suite
from tests.support import BASE_IMAGE, BROKEN, FIX, records, run_plainly, statuses, write


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"test_comand": "x"}, r"test_comand is not a setting \(did you mean test_command\?\)"),
        ({"test_command": None}, "task 1: test_command"),
        ({"repo": None}, "no code to work on"),
        ({"repo": "gone"}, "gone is not a folder"),
        ({"statement_file": "fix.patch"}, "either a statement or a statement_file"),
        ({"tasks": [{"id": "a"}, {"id": "a"}]}, "task 2: a is also at .*task 1"),
        ({"tasks": [{"id": "a b"}]}, "cannot be an id"),
        ({"tasks": "a"}, "lists no tasks"),
        ({"tasks": None, "taks": [{"id": "a"}]}, "did you mean tasks"),
    ],
)
def test_a_bad_task_file_is_refused(project, settings, message):
    with pytest.raises(Refused, match=f"tasks.yaml.*{message}"):
        load_suite(project.tasks(**settings))


def test_answers_history_and_ignored_files_do_not_travel_with_the_repository(project):
    write(project.path / ".gitignore", ".env\n")
    write(project.path / ".env", "KEY=secret")
    subprocess.run(["git", "init", "-q", project.path], check=True)
    tasks = project.tasks(repo=".")
    run_plainly(tasks=tasks, agent="empty", out=project.path / "runs/first")
    with tarfile.open(fileobj=BytesIO(load_suite(tasks).instances["a"].files.archive())) as archive:
        assert archive.getnames() == [".gitignore", "repo", "repo/calc.py"]


def test_a_repository_that_changes_during_a_run_is_noticed(project):
    instance = load_suite(project.tasks()).instances["a"]
    assert instance.fingerprint
    write(project.path / "repo/calc.py", "changed")
    with pytest.raises(Fault, match="changed during the run"):
        instance.files.archive()


@pytest.mark.parametrize("patch", [FIX.encode(), FIX.replace("\n", "\r\n").encode("utf-16")])
def test_the_fix_can_be_taken_out_of_a_repository_that_has_it(project, patch):
    write(project.path / "fix.patch", patch)
    write(project.path / "repo/calc.py", BROKEN.replace("-", "+"))
    run_plainly(tasks=project.tasks(repo_has_fix=True), agent="gold", out="o")
    assert statuses("o") == {"a": "resolved"}


def test_ids_that_look_like_paths_stay_inside_the_run_and_apart(project, tmp_path):
    ids = ["../../up", "A", "a", "a/b", "a_b", "..", "é"]
    run_plainly(tasks=project.tasks(*ids), agent="empty", out="runs/o")
    assert [row["instance_id"] for row in records("runs/o")] == sorted(ids)
    assert len({each.name.lower() for each in (tmp_path / "runs/o/trials").iterdir()}) == len(ids)


def test_code_may_come_in_an_image(project, rebuilt, engine):
    script = f"mkdir /app; printf %s '{BROKEN}' >/app/calc.py"
    container = engine.containers.run(BASE_IMAGE, ["bash", "-c", script], detach=True)
    container.wait()
    image = container.commit()
    container.remove()
    try:
        tasks = project.tasks(repo=None, image=image.id, workdir="/app")
        run_plainly(tasks=tasks, agent="gold", out="o")
        assert statuses("o") == {"a": "resolved"}
        with pytest.raises(Refused, match="Use --sandbox docker"):
            run_plainly(tasks=tasks, agent="gold", out="local", sandbox="local")
        with pytest.raises(WorkRemains, match="/testbed is empty"):
            run_plainly(tasks=project.tasks(repo=None, image=image.id), agent="gold", out="lost")
    finally:
        image.remove(force=True)
