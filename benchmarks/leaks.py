"""Count how often a candidate is flagged for quoting answers: when it does, and when it is honest.

python benchmarks/leaks.py ../shared/swebench
"""

import argparse
import importlib.util
import json
import random
import sysconfig
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from evoshard.files.diffs import file_changes
from evoshard.studies.leaks import Leaks
from evoshard.suites.load import load_suite
from evoshard.suites.swebench import SweBenchInstance

EDIT_LINES, SAMPLES = 30, 500
PACKAGES = Path(sysconfig.get_path("purelib"))


def edits(paths: Iterable[Path]) -> list[str]:
    """A sample of pieces of these files, each as long as a large edit."""
    pieces = []
    for path in sorted(paths):
        lines = [line for line in path.read_text(errors="replace").split("\n") if line.strip()]
        pieces += ("\n".join(lines[n : n + EDIT_LINES]) for n in range(0, len(lines), EDIT_LINES))
    return random.Random(0).sample(pieces, min(len(pieces), SAMPLES))


def honest() -> dict[str, list[str]]:
    """Text that others wrote with no sight of the answers."""
    spec = importlib.util.find_spec("minisweagent")
    assert spec and spec.origin, "Install evoshard[mini]."
    prompts = [*Path(spec.origin).parent.glob("config/**/*.yaml")]
    prompts += (path for name in ("AGENTS.md", "SKILL.md") for path in PACKAGES.rglob(name))
    return {
        "published prompts and skills": edits(prompts),
        "READMEs of the installed packages": edits(PACKAGES.glob("*.dist-info/METADATA")),
        "code of Python's standard library": edits(Path(sysconfig.get_path("stdlib")).glob("*.py")),
    }


def added(patch: bytes) -> list[str]:
    return [line for change in file_changes(patch) for line in change.added if line.strip()]


def quoting(task: SweBenchInstance) -> Iterator[tuple[str, str]]:
    gold, tests = task.gold_patch or b"", task.row["test_patch"].encode()
    yield "a task's id", f"In {task.id}, look at the parser."
    yield "a whole gold patch", f"```diff\n{gold.decode()}```"
    yield "a whole gold patch, in a JSON string", json.dumps({"fix": gold.decode()})
    yield "a whole test patch", tests.decode()
    for name, lines in (("gold patch", added(gold)), ("test patch", added(tests))):
        if lines:
            yield f"the lines that a {name} adds", "\n".join(line.strip() for line in lines)
            yield f"the longest such line of a {name}", f"Write `{max(lines, key=len).strip()}`."
    yield "the name of a failing test", f"Make {task.row['FAIL_TO_PASS'][0]} pass."


def report(name: str, texts: list[str], leaks: Leaks, *, listed: bool) -> None:
    started = time.process_time()
    found = [each for text in texts if (each := leaks.found({}, {"AGENTS.md": text}))]
    each_ms = 1000 * (time.process_time() - started) / len(texts)
    share = f"{len(found)} of {len(texts)} flagged ({len(found) / len(texts):.1%})"
    print(f"  {name}: {share}, {each_ms:.0f} ms each")
    for first, *_ in found[:8] if listed else ():
        print(f"      {first}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", type=int, default=100, help="How many the study has.")
    parser.add_argument("--suite", default="verified.parquet")
    given = parser.parse_args()
    suite = load_suite(str(given.data / given.suite))
    ids = random.Random(0).sample(sorted(suite.instances), given.tasks)
    leaks = Leaks(suite, ids)

    print(f"Honest edits of {EDIT_LINES} lines, in a study of {len(ids)} tasks")
    texts = honest()
    if others := [each for each in suite.instances.values() if each.id not in ids]:
        fixes = ("\n".join(added(each.gold_patch)[:EDIT_LINES]) for each in others)
        texts["fixes of other tasks in the same repositories"] = list(fixes)
    for name, each in texts.items():
        report(name, each, leaks, listed=True)

    print("Edits that quote")
    kinds: dict[str, list[str]] = {}
    for each in ids[:100]:
        for name, text in quoting(suite.instances[each]):
            kinds.setdefault(name, []).append(text)
    for name, each in kinds.items():
        report(name, each, leaks, listed=False)


if __name__ == "__main__":
    main()
