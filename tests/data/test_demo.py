import subprocess
import sys
from collections import Counter

import pytest

import evoshard
from evoshard.data import DEMO
from evoshard.suites.load import load_suite
from tests.support import predictions, records

NO_OP = "diff --git a/n b/n\nnew file mode 100644\n--- /dev/null\n+++ b/n\n@@ -0,0 +1 @@\n+n\n"


def test_the_suite_is_large_and_varied():
    instances = load_suite("demo").select(None)
    assert len({each.gold_patch for each in instances}) == len(instances) >= 60
    assert len({each.repo for each in instances}) >= 5
    assert min(Counter(each.difficulty for each in instances).values()) >= 10


@pytest.mark.thorough
def test_every_bug_fails_its_hidden_tests_and_gold_fixes_it(server):
    assert evoshard.run(tasks="demo", agent="gold", out="gold").resolve_rate == 1
    agent = predictions("p.jsonl", dict.fromkeys(load_suite("demo").instances, NO_OP))
    evoshard.run(tasks="demo", agent=agent, out="no-op")
    assert all(row["status"] == "unresolved" and row["failed_tests"] for row in records("no-op"))


@pytest.mark.parametrize("repo", sorted(DEMO.glob("*/repo")), ids=lambda path: path.parent.name)
def test_the_visible_tests_pass_on_the_correct_library(repo):
    done = subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=repo, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
