import json
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

import evoshard
from evoshard.api.exchange import export
from tests.support import predictions, read_lines, records, run_plainly, statuses, write_lines

NEW_FILE = (
    "diff --git a/note b/note\nnew file mode 100644\n--- /dev/null\n+++ b/note\n@@ -0,0 +1 @@\n"
)


@pytest.mark.thorough
def test_the_official_harness_scores_our_predictions_to_our_verdicts(rebuilt):
    row = read_lines(rebuilt)[0]
    patches = {
        # As it is given here, the harness fails on this patch for two reasons.
        "resolved": f"{NEW_FILE}+caf\udce9\n{row['patch'].rstrip()}",
        "unresolved": f"{NEW_FILE}+no fix\n",
        "patch_failed": "nonsense\n",
        "empty_patch": " ",
    }
    tasks = write_lines("t.jsonl", [row | {"instance_id": name} for name in patches])
    run_plainly(tasks=tasks, agent=predictions("p.jsonl", patches, "org/model"), out="ours")
    assert statuses("ours") == {name: name for name in patches}
    exported = export("ours", "out")

    run_id = secrets.token_hex(4)
    Path("harness").mkdir()
    command = [sys.executable, "-m", "swebench.harness.run_evaluation", "--run_id", run_id]
    command += ["-d", f"../{tasks}", "-p", f"../{exported.predictions[0]}", "--max_workers", "3"]
    subprocess.run(command, cwd="harness", check=True)
    theirs = json.loads(Path(f"harness/org__model.{run_id}.json").read_text())
    assert json.loads(exported.reports[0].read_text()).items() <= theirs.items()

    evoshard.import_results("harness", tasks, "theirs")
    for ours, read in zip(records("ours"), records("theirs"), strict=True):
        assert read["status"] == ours["status"]
        assert (read["failed_tests"] or []) == ours["failed_tests"]
        assert bool(read["test_seconds"]) == bool(ours["test_seconds"])
