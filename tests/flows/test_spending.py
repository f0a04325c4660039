import shutil
from pathlib import Path

import pytest

import evoshard
from tests.support import FIXING, records, write, write_yaml

pytestmark = pytest.mark.usefixtures("server")

PAYING = """echo '{"cost_usd": 0.1}' >$EVOSHARD_USAGE"""


def test_the_cap_stops_new_trials_and_a_higher_one_goes_on(project, cli, tmp_path):
    write("tools/agent.sh", f"echo >>{tmp_path}/paid; {PAYING}; {FIXING}")
    settings = {"type": "command", "command": "bash $EVOSHARD_FILES/agent.sh", "files": "tools"}
    flags = ["--tasks", project.tasks(*"abcde"), "--agent", write_yaml("agent.yaml", settings)]
    capped = cli("run", *flags, "--out", "o", "--workers", 1, "--shards", 2, "--max-cost", 0.2)
    assert (capped.code, capped.err.count("--max-cost of $0.2")) == (1, 1)
    assert evoshard.status("o").counts["resolved"] == sum(evoshard.status("o").counts.values()) == 2

    Path("agent.yaml").unlink()
    shutil.move("o", "moved")
    assert cli("retry", "moved").code == 1
    assert cli("retry", "moved", "--max-cost", 0.4).code == 1
    assert cli("retry", "moved").code == 1
    assert len(Path("paid").read_text()) == 4
    done = cli("retry", "moved", "--max-cost", 0.5)
    assert (done.code, len(Path("paid").read_text())) == (0, 5)
    assert "Cost: $0.50, or $0.10 for each resolved task." in done.out

    write("tools/agent.sh", "true")
    assert evoshard.retry("moved").counts["resolved"] == 5


def test_what_a_lost_attempt_cost_is_counted(project, tmp_path):
    once = f"mkdir {tmp_path}/tried && exit 75"
    agent = f"cmd:{PAYING}; {once}; {FIXING}"
    summary = evoshard.run(tasks=project.tasks(), agent=agent, out="o", retry_delay=0)
    assert (summary.cost_usd, summary.lost_cost_usd, records("o")[0]["attempts"]) == (0.1, 0.1, 2)


def test_a_cap_that_cannot_hold_is_said_to(project, cli):
    flags = ["--tasks", project.tasks("a", "b"), "--agent", "cmd:true", "--max-cost", 1]
    assert cli("run", *flags, "--out", "o").err.count("the cap cannot hold") == 1
