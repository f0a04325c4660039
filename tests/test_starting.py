"""`init`, the schemas of users' files, and the help."""

import json
import re
import subprocess
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml

import evoshard
from evoshard.api.schemas import SCHEMAS
from evoshard.cli.app import app
from tests.support import ROOT, doc_blocks, run_plainly, statuses, write

TELLING_KEYS = {
    "start_node": "workflow",
    "schedules": "serve",
    "type": "agent",
    "budget": "study",
    "test_command": "tasks",
    "agent": "run",
}


def mistakes(kind, content):
    validator = jsonschema.Draft202012Validator(evoshard.schema(kind))
    return [each.message for each in validator.iter_errors(content)]


def test_the_starter_agent_runs_as_it_is(cli):
    assert cli("init", "new").code == 0
    ids = ("ledger-net-above-gross", "ledger-empty-account")
    run_plainly(tasks="demo", agent="new/agent.yaml", ids=ids, out="o")
    assert statuses("o") == {ids[0]: "resolved", ids[1]: "empty_patch"}


@pytest.mark.thorough
@pytest.mark.timeout(600)
def test_the_starter_study_runs_as_it_is(cli, server):
    evoshard.init()
    result = cli("evolve", "study.yaml", "--out", "runs/study")
    assert result.code == 0, result.err
    assert "Verdict: inconclusive" in result.out
    assert "no signal" not in result.err
    assert Path("runs/study/best/agent.yaml").exists()
    assert "swaps.txt" in Path("runs/study/best.diff").read_text()
    assert Path("agent/swaps.txt").read_text() == "+ -\n"


def test_each_starter_file_names_a_schema_that_it_meets():
    evoshard.init()
    for path in ("agent.yaml", "editor.yaml", "study.yaml"):
        text = Path(path).read_text()
        schema = json.loads(Path(re.search(r"\$schema=(\S+)", text)[1]).read_text())
        jsonschema.validate(yaml.safe_load(text), schema)
        jsonschema.validate(
            yaml.safe_load(re.sub(r"(?m)^# (?=[a-z_]+: )(?!yaml)", "", text)), schema
        )


@pytest.mark.parametrize("taken", ["study.yaml", "agent/mine.py", "practice/README"])
def test_init_writes_nothing_if_anything_is_in_the_way(cli, taken):
    write(f"new/{taken}", "mine")
    result = cli("init", "new", "--practice")
    assert result.code == 2
    assert f"new/{Path(taken).parts[0]}" in result.err
    assert [path.read_text() for path in Path("new").rglob("*") if path.is_file()] == ["mine"]


def test_the_practice_repository_is_the_same_for_everyone_and_touches_no_other(monkeypatch):
    evoshard.init("a", practice=True)
    subprocess.run(["git", "init", "-q", "other"], check=True)
    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", str(Path("other/.git").resolve()))
        hook.setenv("TZ", "Asia/Tokyo")
        evoshard.init("b", practice=True)
    a, b, other = (
        subprocess.check_output(["git", "-C", each, "rev-list", "--all"])
        for each in ("a/practice", "b/practice", "other")
    )
    assert a == b != other == b""


def test_every_yaml_file_and_example_of_ours_meets_its_schema():
    texts = [path.read_text() for path in ROOT.glob("data/*/**/*.yaml")]
    for page in ROOT.glob("docs/**/*.md"):
        texts += [text for language, text in doc_blocks(page) if language == "yaml"]
    seen = set()
    for content in map(yaml.safe_load, texts):
        if kind := next((kind for key, kind in TELLING_KEYS.items() if key in content), None):
            seen.add(kind)
            assert mistakes(kind, content) == [], content
    assert seen == set(SCHEMAS)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("run", "{memory: 4g, ids: 'a,b'}", "{memory: 4g, worker: 2}"),
        ("study", "{budget: '2000,50usd', frozen: a}", "{budget: {rollout: 5}}"),
        ("agent", "{type: mini, model: m, name: a}", "{type: mini, model: m, command: a}"),
        ("agent", "{type: 'mine:Agent', depth: 2}", "{type: command}"),
        ("tasks", "{repo: a, tasks: [{id: a}]}", "{tasks: [{id: a, hiden_tests: b}]}"),
        (
            "workflow",
            "{name: a, start_node: a, nodes: {a: {command: make}}}",
            "{name: a, start_node: a, nodes: {a: {role: builder}}}",
        ),
        ("serve", "{port: 0}", "{schedules: {a: {evolve: s.yaml}}}"),
    ],
)
def test_a_schema_takes_short_forms_and_finds_slips(kind, good, bad):
    assert mistakes(kind, yaml.safe_load(good)) == []
    assert mistakes(kind, yaml.safe_load(bad))


def test_a_schema_is_printed_with_what_its_keys_mean(cli):
    schema = json.loads(cli("schema", "tasks").out)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert "never sees" in schema["properties"]["hidden_tests"]["description"]
    assert "did you mean study?" in cli("schema", "studdy").err


def test_the_help_has_five_flags_first_and_loses_none(cli):
    commands = typer.main.get_command(app).commands
    listed = re.findall(r"^  (\w+) {2,}", cli("--help").out, re.M)
    assert sorted(listed) == sorted(commands)
    for name, command in commands.items():
        text = cli(name, "--help").out
        for flag in [each.opts[0] for each in command.params if each.opts[0][:2] == "--"]:
            assert len(re.findall(rf"^  (-\w, )?{flag}[,\s]", text, re.M)) == 1, flag
        if name in ("run", "evolve", "mine"):
            first = re.search(r"Main options:\n(.*?)\n\n", text, re.S)[1]
            assert len(re.findall(r"^  --", first, re.M)) == 5
