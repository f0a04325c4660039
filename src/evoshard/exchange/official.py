"""The names that SWE-bench's tools use. They are spelled out, since swebench is slow to import."""

from urllib.parse import quote

from evoshard.suites import swebench
from evoshard.suites.base import Status

REPORT = "report.json"
PATCH = "patch.diff"
TEST_OUTPUT = "test_output.txt"
GZIPPED_TEST_OUTPUT = "test_output.txt.gz"
HARNESS_LOG = "run_instance.log"
RUNS = "run_evaluation"
"""The folder in `logs/run_evaluation/RUN/MODEL/ID`."""
RUNS_NAMES = (RUNS, "evaluation")
"""After release 5.0.2, the harness shortens it."""

START, END = swebench.START.encode(), swebench.END.encode()
APPLY_FAILED = ">>>>> Patch Apply Failed"
TIMED_OUT = ">>>>> Tests Timed Out"
SCHEMA_VERSION = 2

OUTCOMES: tuple[Status, ...] = ("resolved", "unresolved", "empty_patch", "error")


def outcome(status: Status) -> Status:
    """The list of a run report that holds such a trial."""
    return status if status in OUTCOMES else "error"


def folder_name(instance_id: str) -> str:
    """The id, unless it would lead to another folder. `urllib.parse.unquote` gives it back."""
    if instance_id.startswith(".") or set(instance_id) & set("/\\"):
        return quote(instance_id, safe="").replace(".", "%2E")
    return instance_id
