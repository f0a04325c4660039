"""Files as the official tools write them."""

import json

from tests.support import write

OUTCOMES = ("resolved", "unresolved", "empty_patch", "error")
START, END = "+ : '>>>>> Start Test Output'\n", "+ : '>>>>> End Test Output'\n"


def report(path, statuses, **changes):
    content = {"schema_version": 2}
    for outcome in OUTCOMES:
        ids = [each for each, status in statuses.items() if status == outcome]
        content |= {f"{outcome}_ids": ids, f"{outcome}_instances": len(ids)}
    return write(path, json.dumps(content | changes))


def row(instance_id):
    """A task of SWE-bench with one test to fix and one to keep."""
    return {
        "instance_id": instance_id,
        "repo": "some/repo",
        "version": "1.10",
        "image": "some/image",
        "eval_script": "pytest -rA",
        "log_parser": "parse_log_pytest",
        "eval_type": "pass_and_fail",
        "FAIL_TO_PASS": ["t.py::fix"],
        "PASS_TO_PASS": ["t.py::keep"],
    }


def output(fixed):
    return f"{START}{'PASSED' if fixed else 'FAILED'} t.py::fix\nPASSED t.py::keep\n{END}"


def logs(folder, patch, resolved=None, test_output=None, harness_log=None):
    """A log folder, whose name is the instance's id."""
    write(f"{folder}/patch.diff", patch)
    if resolved is not None:
        keyed = {str(folder).rpartition("/")[2]: {"patch_exists": True, "resolved": resolved}}
        write(f"{folder}/report.json", json.dumps(keyed))
        test_output = test_output or output(resolved)
    if test_output:
        write(f"{folder}/test_output.txt", test_output)
    if harness_log:
        write(f"{folder}/run_instance.log", harness_log)
