"""Real agent programs inside the task's container, against a scripted provider on this machine.

    python -m benchmarks.installed_agents ROWS.jsonl [--tasks 2] [--only AGENT ...] [--out DIR]

ROWS.jsonl holds SWE-bench tasks whose images are here. Each agent gets some of them and one Harbor
task. The provider answers with the gold patch, so this measures the plumbing and no model. A run
passes if all is resolved, its containers held no key and had no network, each patch touches only
the gold patch's files, and its cost and tokens are the provider's own count.
"""

import argparse
import base64
import importlib.util
import json
import os
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

import evoshard
from tests.model_server import INPUT_TOKENS, OUTPUT_TOKENS, ModelServer, Run, submit
from tests.suites.harbor_tasks import rewarding, write_task
from tests.support import ROOT, records, write_lines, write_yaml

KEY = f"sk-real-{secrets.token_hex(12)}"
CACHED = 400
PRICES = {"input": 3, "cached_input": 0.3, "output": 15}
CALL_USD = ((INPUT_TOKENS - CACHED) * 3 + CACHED * 0.3 + OUTPUT_TOKENS * 15) / 1e6
HARBOR_TASK = {
    "problem_statement": "Write the word done to result.txt.",
    "patch": "diff --git a/result.txt b/result.txt\nnew file mode 100644\n"
    "--- /dev/null\n+++ b/result.txt\n@@ -0,0 +1 @@\n+done\n",
}
LOOK_AROUND = """\
grep -rlsaE 'sk-real-[0-9a-f]{{24}}' /proc/[0-9]*/environ /proc/[0-9]*/cmdline /.evoshard /etc \
    /root /tmp >/dev/shm/found
(: <>/dev/tcp/127.0.0.1/{port}) 2>/dev/null && echo provider >>/dev/shm/found
grep : /proc/net/dev | grep -v lo: >>/dev/shm/found
echo "found $(wc -l </dev/shm/found) ways out"
"""


def bundled(package, path):
    return str(Path(importlib.util.find_spec(package).origin).parent / path)


def example(name):
    return yaml.safe_load((ROOT / f"data/examples/{name}.yaml").read_text())


def agents():
    """The settings of each, and the APIs that its provider has."""
    claude = {"type": "claude-code", "program": bundled("claude_agent_sdk", "_bundled/claude")}
    codex = {"type": "codex", "program": bundled("codex_cli_bin", "bin/codex")}
    inside = {"where": "sandbox"}
    return {
        "claude-code": (claude | inside | {"model": "claude-sonnet-4-6"}, {"messages"}),
        "claude-code-translated": (claude | inside | {"model": "local"}, {"completions"}),
        "codex": (codex | inside | {"model": "gpt-5.2"}, {"responses"}),
        "codex-translated": (codex | inside | {"model": "anthropic/local"}, {"messages"}),
        "mini-swe-agent": (example("mini-swe-agent"), {"completions"}),
        "aider": (example("aider"), {"completions"}),
    }


def shell(script):
    return f"echo {base64.b64encode(script.encode()).decode()} | base64 -d | bash"


def edit_blocks(patch):
    """A diff as aider's SEARCH/REPLACE blocks."""
    blocks = []
    for part in re.split(r"^diff --git .*\n", patch, flags=re.M)[1:]:
        name = re.search(r"^\+\+\+ b/(\S+)", part, re.M)[1]
        for hunk in re.split(r"^@@.*\n", part, flags=re.M)[1:]:
            lines = hunk.splitlines(keepends=True)
            old, new = ("".join(x[1:] for x in lines if x[0] in kept) for kept in (" -", " +"))
            blocks.append(f"{name}\n```\n<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n```")
    return "\n".join(blocks)


def script(name, rows, look):
    def reply(request):
        text = json.dumps(request)
        starts = (max(row["problem_statement"].splitlines(), key=len).strip() for row in rows)
        [row] = (r for r, s in zip(rows, starts, strict=True) if json.dumps(s)[1:-1] in text)
        if name == "aider":
            return edit_blocks(row["patch"])
        if "ways out" in text:
            return submit() if name == "mini-swe-agent" else "Done."
        return Run(shell(f"git apply <<'END'\n{row['patch']}END\n{look}"))

    return [reply]


def touched(patch):
    return set(re.findall(r"^diff --git a/(\S+)", patch, re.M))


def measure(name, settings, apis, rows, root):
    """Prints a line for each suite, and returns whether both passed."""
    passed = True
    for suite in ("swebench", "harbor"):
        with ModelServer() as model:
            look = LOOK_AROUND.format(port=model.server_port)
            model.apis, model.cached_tokens = apis, CACHED
            model.script = script(name, [*rows, HARBOR_TASK], look)
            agent = settings | {"api_base": f"{model.url}/v1", "api_key_env": "REAL_KEY"}
            if name == "aider":  # It has no shell tool.
                agent["command"] += f"; {shell(look)}"
            file = write_yaml(root / f"{name}.yaml", agent | {"prices": PRICES})
            out = root / f"{name}-{suite}"
            tasks = root / ("rows.jsonl" if suite == "swebench" else "harbor")
            evoshard.run(tasks=str(tasks), agent=file, out=out, workers=2)
            model.shutdown()
        found = records(out)
        gold = {row["instance_id"]: touched(row["patch"]) for row in rows}
        logs = [path.read_text() for path in out.glob("trials/*/*/agent.log")]
        cost, tokens = (sum(row[key] or 0 for row in found) for key in ("cost_usd", "input_tokens"))
        checks = {
            "resolved": all(r["resolved"] and r["agent_exit"] == "finished" for r in found),
            "sealed": sum("found 0 ways out" in log for log in logs) == len(found),
            "key unstored": subprocess.run(["grep", "-rq", KEY, out]).returncode == 1,
            "key sent": {key.removeprefix("Bearer ") for key in model.keys} == {KEY},
            "clean patch": suite == "harbor"
            or all(touched(r["patch"].decode()) == gold[r["instance_id"]] for r in found),
            "cost": abs(cost - model.answered * CALL_USD) < 1e-9,
            "tokens": tokens == model.answered * INPUT_TOKENS,
        }
        failed = [check for check, is_met in checks.items() if not is_met]
        seconds = statistics.median(row["agent_seconds"] or 0 for row in found)
        print(
            f"{name:23} {suite:9} {sum(r['resolved'] for r in found)}/{len(found)} resolved, "
            f"{model.answered} calls, ${cost:.5f}, {seconds:.0f} s a turn: "
            f"{'FAILED ' + ', '.join(failed) if failed else 'passed'}",
            flush=True,
        )
        passed &= not failed
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", type=Path)
    parser.add_argument("--tasks", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=list(agents()), default=list(agents()))
    parser.add_argument("--out", type=Path, help="a new folder in which to keep the runs")
    given = parser.parse_args()
    os.environ["REAL_KEY"] = KEY
    rows = [json.loads(line) for line in given.rows.read_text().splitlines()[: given.tasks]]
    with tempfile.TemporaryDirectory() as scratch:
        root = (given.out or Path(scratch)).resolve()
        write_lines(root / "rows.jsonl", rows)
        write_task(
            "result",
            rewarding("grep -qx done /work/result.txt"),
            HARBOR_TASK["problem_statement"],
            root=root / "harbor",
            environment={"workdir": "/work", "allow_internet": False},
        )
        results = [measure(name, *agents()[name], rows, root) for name in given.only]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
