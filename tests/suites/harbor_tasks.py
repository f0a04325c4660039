"""Harbor task folders for tests."""

import json
from pathlib import Path

from tests.support import BASE_IMAGE, records, run_plainly, write

TXT, JSON = "/logs/verifier/reward.txt", "/logs/verifier/reward.json"


def rewarding(condition):
    return f"if {condition}; then echo 1 >{TXT}; else echo 0 >{TXT}; fi"


def write_task(name, test=None, solve="touch /done", *, files=None, root="tasks", **tables):
    """The instruction is the solution, so that the agent OBEYING does just what gold does."""
    folder = Path(root, name)
    files = {
        "instruction.md": f"{solve}\n",
        "tests/test.sh": f"#!/bin/bash\n{test or rewarding('[ -e /done ]')}\n",
        "solution/solve.sh": f"#!/bin/bash\n{solve}\n",
    } | (files or {})
    usual = {"env": {"HOME": "/"}}  # No .bashrc, and so no wait for conda.
    if "environment/Dockerfile" not in files:
        usual["docker_image"] = BASE_IMAGE
    tables["environment"] = usual | tables.get("environment", {})
    files.setdefault("task.toml", "".join(f"{k} = {_toml(v)}\n" for k, v in tables.items()))
    for path, content in files.items():
        if content is not None:
            write(folder / path, content)
    return folder


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


OBEYING = 'cmd:bash "$EVOSHARD_STATEMENT"'


def run_at_once(agent=OBEYING, out="out", **settings):
    """The records of `tasks` by id, each with its log. No Prefect, and all trials side by side."""
    run_plainly(**{"tasks": "tasks", "agent": agent, "out": out, "workers": 8} | settings)
    rows = {row["instance_id"]: row for row in records(out)}
    for row in rows.values():
        row["log"] = Path(out, row["log_path"]).read_text() if row["log_path"] else ""
    return rows
