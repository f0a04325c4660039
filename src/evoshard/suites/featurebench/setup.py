"""Scripts that bring a FeatureBench image, which holds the whole project, to a task's start."""

import shlex

from evoshard.suites.base import COMMIT_INDEX

ORIGINAL = "/root/my_repo"
"""The image's second copy of the project."""

APPLY = "git apply --whitespace=fix"

# As in the harness, the files whose names start with a dot stay as they are.
REFILL = f"rm -rf ./* && cp -r {ORIGINAL}/* .\n"

EMPTY = """\
find . -mindepth 1 -maxdepth 1 -exec rm -rf {} +
echo 'put all codes in this folder' >README.md
"""

FORGET_HISTORY = "rm -rf .git\ngit init -q --template=\nmkdir -p .git/info\n"

# Adding fails for a nested repository with no commit, which the harness passes over too.
COMMIT = f"git -c core.looseCompression=0 add -A --ignore-errors || true\n{COMMIT_INDEX}"

SECOND_SOURCES = {"mlflow/mlflow": ("libs/skinny/mlflow", "libs/tracing/mlflow")}
"""Folders in which a repository has its package once more, and which the harness removes."""

REMOVE_LEFTOVERS = f"""\
shopt -s nullglob
rm -rf {ORIGINAL} /tmp/pip-* /tmp/uv-* dist/*.{{whl,egg,tar.gz,zip}}
for cache in /download /opt/{{miniconda3,conda}}/pkgs \\
        {{/root,/home/*}}/{{.cache/pip,.cache/uv,.conda/pkgs}}; do
    [ ! -d "$cache" ] || find "$cache/" -mindepth 1 -maxdepth 1 -exec rm -rf {{}} +
done
find . \\( -name __pycache__ -o -name .pytest_cache -o -name .mypy_cache \\
    -o -type f -name '*.py[co]' \\) -prune -exec rm -rf {{}} +
"""


def activated(command: str) -> str:
    """The command in a login shell and the task's conda environment, as the harness runs it."""
    enter = "source ~/.bashrc && source /opt/miniconda3/etc/profile.d/conda.sh"
    script = f"{enter} && conda activate testbed && cd /testbed && {command}"
    return f"bash -lc {shlex.quote(script)} </dev/null"
