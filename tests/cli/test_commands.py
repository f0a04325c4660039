import inspect
import json
from pathlib import Path

import pytest

import evoshard
from evoshard import RunConfig
from evoshard.api.running import RunOptions
from evoshard.cli import running
from tests.comparing.stored import stored
from tests.support import BASE_IMAGE, predictions, run_plainly, start, write


def test_flags_yaml_keys_and_function_options_are_the_same():
    not_settings = {"config", "dry_run", "prepare", "verbose"}
    flags = inspect.signature(running.run).parameters.keys() - not_settings
    assert (
        flags
        == RunConfig.model_fields.keys() - {"limits_given"}
        == RunOptions.__annotations__.keys()
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tasks", "gone.jsonl"], "gone.jsonl does not exist"),
        (["--tasks", "some/gone.parquet"], "some/gone.parquet does not exist"),
        (["--tasks", "dmeo"], "did you mean demo?"),
        (["--tasks", "p.jsonl"], "this is a prediction, not a task"),
        (["--agent", "gone.json"], "gone.json does not exist"),
        (["--agent", "study"], "For --agent, give study/best.yaml"),
        (["--ids", "gone.txt"], "gone.txt does not exist"),
        (["--ids", "ids.txt"], "ids.txt has 1 id not in demo: [red]nobody"),
        (["--only-shard", "2", "--shards", "2"], "numbered from 0 to 1"),
        (["--workers", "0"], "workers is 0"),
        (["--timeout", "nan"], "timeout is nan"),
        (["--memory", "lots"], "Write it like 512m"),
        (["--cpus", "1"], "--cpus is for containers"),
        (["--sandbox", "vm"], "Give docker, local or module:Class"),
        (["--split", "dev"], "demo has no splits"),
        (["--history", "p.jsonl"], "p.jsonl holds no times"),
        (["--out", "ids.txt/o"], "ids.txt/o cannot be written"),
        (["typo.yaml"], "typo.yaml: worker is not a setting (did you mean workers?)"),
    ],
)
def test_bad_input_exits_2_with_its_cause_before_any_work(cli, flags, message):
    write("ids.txt", "[red]nobody".join(["instance_id\n", "\n"]))
    write("typo.yaml", "worker: 2\n")
    write("study/best.yaml", "")
    predictions("p.jsonl", {"a": ""})
    result = cli("run", "--tasks", "demo", "--agent", "gold", "--out", "o", *flags)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert not Path("o").exists()


def test_no_docker_engine_is_refused(cli, project, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
    result = cli("run", "--tasks", project.tasks(image=BASE_IMAGE), "--agent", "gold", "--out", "o")
    assert result.code == 2
    assert "Start Docker" in result.err
    assert not Path("o").exists()


@pytest.mark.parametrize("command", ["status", "retry"])
def test_a_folder_that_is_no_run_is_refused(cli, command):
    result = cli(command, ".")
    assert result.code == 2
    assert "has no run.json" in result.err


def test_an_agents_name_cannot_drive_the_terminal(cli, project):
    agent = predictions("p.jsonl", {"a": ""}, model="[/x]\x1b[2J")
    run_plainly(tasks=project.tasks(), agent=agent, out="o")
    assert "[/x]\ufffd[2J resolved 0 of 1" in cli("merge", "o", "--out", "m").out


def test_quick_commands_import_nothing_heavy():
    ids = ["ledger-spare-cents"]
    write("report.json", json.dumps({"resolved_ids": ids}))
    for command in (
        "--help",
        "shard --tasks demo --shards 2 --out plan",
        "import report.json --tasks demo --out imported",
        "merge imported --out merged",
        "status merged --json",
    ):
        process = start(*command.split(), PYTHONPROFILEIMPORTTIME="1")
        out, err = process.communicate()
        assert process.returncode == 0, err
        imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
        assert "evoshard.api" in imported
        assert not imported & {"prefect", "swebench", "datasets", "docker"}
    assert json.loads(out)["counts"]["resolved"] == 1


def test_an_argument_in_the_wrong_place_is_named_for_what_it_is(cli):
    write("mine/run.json", "{}")
    assert "evoshard retry mine" in cli("run", "mine").err
    assert "Give the folder first" in cli("show", "some-task", "mine").err
    assert "Give it to `evolve`" in cli("run", write("s.yaml", "budget: 40\n")).err
    assert "Give it as --agent" in cli("run", write("w.yaml", "start_node: a\n")).err
    write("study/study.json", "{}")
    assert "with --out study" in cli("evolve", "study").err


def test_the_help_cuts_no_commands_line_short(cli):
    commands = cli("--help").out.partition("Start:")[2]
    assert "schema" in commands and "..." not in commands


def test_the_help_names_arguments_plainly_and_no_default_that_does_not_hold(cli):
    rank = cli("rank", "--help").out
    assert "evoshard rank [OPTIONS] DIR...\n" in rank and "  DIR...  Runs, or folders" in rank
    assert "[default: 4]" in cli("run", "--help").out
    assert "[default" not in cli("retry", "--help").out


def test_merge_takes_one_folder_and_a_list_of_ids(cli):
    stored("runs/a", {"a": "+", "b": "-"})
    assert evoshard.merge("runs/a", "m").total == 2
    assert "resolved 1 of 2" in cli("merge", "runs/a", "--ids", "a,b", "--out", "n").out


def test_a_fault_outside_a_run_ends_with_its_message(cli, monkeypatch):
    def away(folder):
        raise evoshard.WorkRemains("The bucket does not answer.")

    monkeypatch.setattr("evoshard.api.running.status", away)
    result = cli("status", "o")
    assert (result.code, result.err) == (1, "error: The bucket does not answer.\n")


def test_check_passes_its_disk_budget_on(cli):
    assert "Write it like" in cli("check", "--tasks", "demo", "--disk-budget", "lots").err


@pytest.mark.parametrize("kind", ["tasks", "workflow"])
def test_a_schema_allows_the_version_that_we_write(kind):
    assert evoshard.schema(kind)["properties"]["format_version"]["type"] == "integer"
