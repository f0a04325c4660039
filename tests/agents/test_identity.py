"""All that reaches an agent is part of it, and no key is."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from evoshard import Refused
from evoshard.agents.in_memory import register
from evoshard.agents.load import load_agent, refuse_typed_keys
from evoshard.redaction import is_secret, typed_keys
from tests.support import FIXING, attempt, write

KEY = "sk-proj-" + "Ab1" * 12


def facts(agent):
    return load_agent(agent).full_identity.facts


def test_a_module_that_reads_its_settings_at_import_is_imported_again(project, monkeypatch):
    write(
        "early.py",
        "import os\nA = open('first.md').read()\nB = os.environ['SECOND']\n"
        "def solve(job):\n    job.run(A + B)\n",
    )
    found = []
    for first, second in [("true", " "), (FIXING, " "), (FIXING, "; git checkout .")]:
        write("first.md", first)
        monkeypatch.setenv("SECOND", second)
        found.append(attempt(project.tasks(), "python:early:solve").status)
    assert found == ["empty_patch", "resolved", "empty_patch"]


@pytest.mark.parametrize(
    ("code", "file", "counts"),
    [
        ("writer = open('rewrite.md')", "rewrite.md", True),
        ("open('catalog.md')", "catalog.md", True),
        ("open('a/x.md')\nopen('b/x.md')", "a/x.md", True),
        ("open('a/x.md')\nopen('b/x.md')", "b/x.md", True),
        ("open(os.path.join('planner', 'x.md'))", "planner/x.md", True),
        ("job.log('user', open('x.md').read())", "x.md", True),
        ("OUT = 'done.json'\nopen(OUT, 'w')", "done.json", False),
        ("note('calls_log.txt')", "calls_log.txt", False),
    ],
)
def test_a_file_that_code_names_counts_unless_it_is_output(project, code, file, counts):
    write("naming.py", "def solve(job):\n    " + code.replace("\n", "\n    "))
    for each in ("a/x.md", "b/x.md", file):
        write(each, "before")
    before = facts("python:naming:solve")
    write(file, "after")
    assert (facts("python:naming:solve") != before) == counts


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("PYTHONPATH={} python -m own", "own.py"),
        ("cd {} && python own.py", "own.py"),
        ("bash {}/start.sh", "own.py"),
        ("{}/tool", "own.py"),
        ("agent --prompt={}/prompt.txt", "prompt.txt"),
        ("agent < {}/notes.md", "notes.md"),
    ],
)
def test_what_a_host_command_reaches_counts(project, command, file):
    write("mine/start.sh", 'python "$(dirname "$0")/own.py" > $HERE/out.md')
    write("mine/tool", "#!/usr/bin/env python\nimport own").chmod(0o755)
    agent = "host:" + command.format(write(f"mine/{file}", "1").parent.resolve())
    before = facts(agent)
    write("mine/out.md", "")
    assert facts(agent) == before
    write(f"mine/{file}", "2")
    assert facts(agent) != before


def test_the_values_that_a_function_uses_count_and_its_notes_do_not(project, monkeypatch):
    @dataclass(slots=True)
    class Tools:
        names: list

    options, calls, seen, tools, count = {"model": "big"}, [], {}, Tools(["a"]), 0
    prompt = write("prompt.txt", "1")

    def solve(job, extra):
        nonlocal count
        count += 1
        calls.append(options["model"])
        seen[job] = tools, prompt.read_text(), os.environ.get("EFFORT")

    agent = functools.partial(solve, extra={"steps": [1]})
    keys = [register(agent)]
    agent("job")
    assert register(agent) == keys[0]
    for change in (
        lambda: options.update(model="small"),
        lambda: agent.keywords["extra"]["steps"].append(2),
        lambda: tools.names.append("b"),
        lambda: prompt.write_text("2"),
        lambda: monkeypatch.setenv("EFFORT", "high"),
    ):
        change()
        keys.append(register(agent))
    assert len(set(keys)) == len(keys)


def test_keys_in_an_agents_own_files_are_not_stored(project):
    write("keys.yaml", f"api_key: 0123456789abcdef0123\nother: {KEY}\nmodel: big")
    write("keyed.py", "def solve(job):\n    open('keys.yaml').close()\n")
    [archive] = Path(attempt(project.tasks(), "python:keyed:solve").out).glob("inputs/*/*.tar")
    stored = archive.read_bytes()
    assert b"model: big" in stored and b"0123456789" not in stored and b"Ab1" not in stored
    write("keyed.py", f"def solve(job):\n    return {KEY!r}\n")
    with pytest.raises(Refused, match=r"sk-\.\.\. in keyed\.py"):
        refuse_typed_keys(load_agent("python:keyed:solve"))
    write("mine/.env", f"OPENAI_API_KEY={KEY}")
    with pytest.raises(Refused, match=r"in \.env"):
        attempt(project.tasks(), {"type": "command", "files": "mine", "command": "true"})


def test_keys_are_told_from_settings():
    key = "0123456789abcdefghijkl"
    typed = [f"x-api-key: {key}", f"{{'api_key': '{key}'}}", f"https://me:{key}@host", f"ghp_{key}"]
    assert all(found and key not in found[0] for found in map(typed_keys, typed))
    assert not typed_keys(f"{{'key': 'solve-{key}'}} -H 'x-api-key: $MY_KEY' api_key=/run/{key}")
    assert is_secret("HF_TOKEN") and not is_secret("THINKING_TOKEN_BUDGET")


def test_a_notebooks_other_variables_are_no_part_of_a_function():
    notebook = {"__name__": "__main__"}
    exec("def solve(job):\n    job.run('true')", notebook)
    before = register(notebook["solve"])
    notebook["run"] = "the first call's result"
    assert register(notebook["solve"]) == before
