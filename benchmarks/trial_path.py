"""Count the files and functions of evoshard that one trial passes through.

    python benchmarks/trial_path.py [--image rebuilt/base] [--list]

It profiles `evoshard.run` on one task with a `cmd:` agent. "The trial" is what the worker's
threads call, from opening the sandbox to storing the record. "The run" adds all else: reading the
settings, loading the tasks, planning, Prefect and the summary.
"""

import argparse
import inspect
import os
import sys
import tempfile
import threading
from collections import defaultdict
from pathlib import Path

import evoshard

TASKS = """\
repo: repo
hidden_tests: hidden
test_command: bash check.sh
tasks:
  - {id: one, statement: Mend the answer.}
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", help="run in a container of this image, and not locally")
    parser.add_argument("--list", action="store_true", help="name each file")
    given = parser.parse_args()
    package = Path(evoshard.__file__).resolve().parent
    os.chdir(tempfile.mkdtemp())
    os.environ["EVOSHARD_HOME"] = str(Path("home").resolve())
    files = {"tasks.yaml": TASKS, "repo/answer": "wrong", "hidden/check.sh": "grep right answer"}
    for name, text in files.items():
        Path("tasks", name).parent.mkdir(parents=True, exist_ok=True)
        Path("tasks", name).write_text(text)
    settings = {"tasks": "tasks", "agent": "cmd:echo right >answer", "cache": False}
    if given.image:
        settings |= {"sandbox": "docker", "image": given.image}
    evoshard.run(**settings, out="imports")

    called = defaultdict(set)

    def note(frame, event, _):
        if event == "call":
            called[threading.current_thread()].add(frame.f_code)

    threading.setprofile(note)
    sys.setprofile(note)
    summary = evoshard.run(**settings, out="profiled")
    sys.setprofile(None)
    assert summary.resolve_rate == 1

    workers = [codes for codes in called.values() if any(c.co_name == "chore" for c in codes)]
    for name, threads in (("The trial", workers), ("The run", list(called.values()))):
        by_file = defaultdict(set)
        for code in set().union(*threads):
            path = Path(code.co_filename).resolve()
            is_ours = package in path.parents or path.parent.parent == package.parent.parent
            is_ours |= path.parent.parent.parent == package.parent.parent
            is_function = code.co_flags & inspect.CO_OPTIMIZED and code.co_name[0] != "<"
            if is_ours and is_function and path.parent.name != "benchmarks":
                by_file[f"{path.parent.name}/{path.name}"].add(code)
        print(f"{name}: {sum(map(len, by_file.values()))} functions in {len(by_file)} files")
        if given.list:
            print("   ", *sorted(by_file))


if __name__ == "__main__":
    main()
