"""Give generated patches to the official harness and to evoshard, and compare the trees they test.

    python benchmarks/applying.py --patches 200

Each harness starts its own containers, from two images that are built on `rebuilt/base`. One has
committed all its work. The other has not, and evoshard has to keep that work where the official
reset wipes it and the patch changes nothing.
"""

import argparse
import contextlib
import random
import re
import secrets
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import docker
from swebench.harness import run_evaluation

from evoshard.sandboxes.base import SandboxSpec
from evoshard.sandboxes.docker import DockerProvider
from evoshard.scoring.scorer import Scorer, VerdictCache
from evoshard.suites.swebench import SweBench, swebench_instance

# Each file has a line that the image's set-up changed, and one that it may have left uncommitted.
REPOSITORY = """
git init -q --template=; mkdir src; echo '*.o' >.gitignore
for name in a b c; do seq -f "$name %g" 30 >src/$name; done
git add -A; git commit -qm base; git tag base
sed -i 's/ 10$/ ten/' src/a src/b; git commit -qam set-up; echo built >src/a.o
"""
UNCOMMITTED = "sed -i 's/ 20$/ twenty/' src/a src/c; mkdir build; echo made >build/made"
LIST_FILES = (
    "find . -name .git -prune -o -type f -printf 'FILE %p %m ' -exec sh -c 'cksum <\"$0\"' {} ';'"
)
OTHER_EDITS = (
    "echo new >src/new",
    "mkdir -p deep/er; printf '\\0\\1' >deep/er/binary",
    "rm -f src/c",
    "mv src/b src/moved",
    "chmod +x src/a",
    "printf 'no newline' >>src/a",
)
DAMAGE = {
    "none": lambda patch: patch,
    "CRLF": lambda patch: patch.replace("\n", "\r\n"),
    "stale context": lambda patch: re.sub(r"(@@.*\n .*)", r"\1 stale", patch, count=1),
    "stale change": lambda patch: re.sub(r"(\n-\w.*)", r"\1 stale", patch, count=1),
    "no index lines": lambda patch: re.sub(r"\nindex .*", "", patch),
    "wrong counts": lambda patch: re.sub(r"(@@ -\d+),\d+", r"\1,99", patch, count=1),
    "twice": lambda patch: patch * 2,
}

Tree = dict[str, str]
"""The mode and checksum of each file."""


class Image(NamedTuple):
    name: str
    repository: Path
    files: Tree


class Outcome(NamedTuple):
    patch: str
    way: str
    """The official command that applied it."""
    expected: Tree | None
    ours: Tree | None


def shell(script: str, folder: Path) -> str:
    settings = "export GIT_CONFIG_GLOBAL=/dev/null EMAIL=t@t GIT_{AUTHOR,COMMITTER}_NAME=t"
    command = ["bash", "-c", f"{settings}; umask 022\n{script}"]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def tree_in(log: str) -> Tree:
    return dict(re.findall(r"^FILE (\S+) (.*)", log, re.M))


@contextlib.contextmanager
def image(engine: docker.DockerClient, folder: Path, script: str) -> Iterator[Image]:
    (repository := folder / "testbed").mkdir(parents=True)
    files = tree_in(shell(f"{script}\n{LIST_FILES}", repository))
    (folder / "Dockerfile").write_text("FROM rebuilt/base\nCOPY testbed /testbed\n")
    name = f"evoshard-test/applying:{secrets.token_hex(4)}"
    engine.images.build(path=str(folder), tag=name, rm=True)
    try:
        yield Image(name, repository, files)
    finally:
        engine.images.remove(name)


def generate(rng: random.Random, repository: Path, folder: Path) -> str:
    """An agent's patch: from one state of the repository, against another, and maybe damaged."""
    shutil.copytree(repository, folder)
    start, against = rng.choice(
        [(":", "base"), (":", "HEAD"), *[("git reset -q --hard base", "base")] * 2]
    )
    lines = [(rng.choice([2, 8, 10, 12, 18, 20, 28]), rng.choice("abc")) for _ in range(2)]
    edits = [f"sed -i '{line}s/$/ edited/' src/{name}" for line, name in lines]
    edits += rng.sample(OTHER_EDITS, rng.choice([0, 0, 1, 2]))
    script = "\n".join([start, *edits, f"git add -A; git diff --cached --binary {against}"])
    if rng.random() < 0.05:
        script = "git diff base HEAD"
    return DAMAGE[rng.choice(["none"] * 4 + [*DAMAGE])](shell(script, folder))


def compare(count: int, seed: int, workers: int = 2) -> list[Outcome]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        engine = stack.enter_context(contextlib.closing(docker.from_env()))
        clean = stack.enter_context(image(engine, folder / "clean", REPOSITORY))
        dirty = stack.enter_context(image(engine, folder / "dirty", REPOSITORY + UNCOMMITTED))
        uncommitted = dirty.files.items() - clean.files.items()
        scorer = Scorer(SweBench("", []), DockerProvider(), VerdictCache(folder / "cache"))
        stack.enter_context(
            mock.patch.multiple(
                run_evaluation,
                RUN_EVALUATION_LOG_DIR=folder,
                # Its own way waits 15 s for each container to stop.
                cleanup_container=lambda _, container, __: container.remove(force=True),
                print=lambda _: None,
                create=True,
            )
        )

        def both(number: int) -> Outcome:
            target = (clean, dirty)[number % 2]
            rng = random.Random(f"{seed} {number}")
            patch = generate(rng, target.repository, folder / f"work-{number}")
            row = {
                "instance_id": f"p{number}",
                "image": target.name,
                # In one write, or the official harness may get the script's trace within a line.
                "eval_script": f"cd /testbed\n{{ echo; {LIST_FILES}; }} | sort\n",
                "log_parser": "parse_log_pytest",
                "eval_type": "pass_and_fail",
            }
            instance = swebench_instance(row, "")
            spec = SandboxSpec(target.name, "/testbed", network=False)
            verdict, _ = scorer.score(instance, patch.encode(), spec, 60)

            prediction = {"instance_id": instance.id, "model_patch": patch}
            run_evaluation.run_instance(instance.test_spec(), prediction, engine, folder.name, 60)
            logs = folder / folder.name / "None" / instance.id
            story = (logs / "run_instance.log").read_text()
            expected, way = None, "not applied"
            if ">>>>> Patch Apply Failed" not in story:
                expected = tree_in((logs / "test_output.txt").read_text())
                ways = [*run_evaluation.GIT_APPLY_CMDS, "found to be in already"]
                way = ways[story.count("Failed to apply patch to container")]
                for path, state in uncommitted if target is dirty else ():
                    if way != ways[0] and expected.get(path) == clean.files.get(path):
                        expected[path] = state
            ours = None if verdict.status == "patch_failed" else tree_in(verdict.log.decode())
            return Outcome(patch, way, expected, ours)

        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(both, range(count)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patches", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    outcomes = compare(arguments.patches, arguments.seed)
    differing = [each for each in outcomes if each.ours != each.expected]
    for each in differing:
        print(f"{each.patch}\nofficial ({each.way}): {each.expected}\nevoshard: {each.ours}\n")
    for way, count in Counter(each.way for each in outcomes).most_common():
        print(f"{way}: {count - sum(each.way == way for each in differing)} of {count} agree")
    raise SystemExit(bool(differing))


if __name__ == "__main__":
    main()
