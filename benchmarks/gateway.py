"""How much time the relay and the gateway add to a model call, with many trials at once.

    python benchmarks/gateway.py [--trials 64] [--calls 30] [--seconds 2] [--sandbox docker]

In one `evoshard run`, each trial sends a 50 kB conversation again and again to a provider that
takes `--seconds` on average. A call's delay is the time that its caller waited, less the time that
the provider took. The same callers then go to the provider directly, and their delay is taken off.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CALLER = """\
import http.client, json, os, sys, time
connection = http.client.HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
messages = [{"role": ("user", "assistant")[n % 2], "content": f"{n:1000}"} for n in range(49)]
delays, calls = [], int(sys.argv[1])
for n in range(calls + 2):
    asked = {"role": "user", "content": str(n) if 0 < n <= calls else "Wait for the others."}
    body = json.dumps({"model": "m", "stream": True, "messages": [*messages, asked]}).encode()
    started = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body, headers)
    reply = connection.getresponse().read()
    delays.append(time.perf_counter() - started - json.loads(reply[6:].split(b"\\n")[0])["took"])
print("delays", json.dumps(delays[2:-1]))
"""


class Provider(BaseHTTPRequestHandler):
    """The first and the last calls wait for all trials, so that no container starts meanwhile."""

    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        started = time.perf_counter()
        if b"Wait for the others" in body:
            self.server.everyone.wait()
        time.sleep(random.uniform(0, 2 * self.server.seconds))
        events = [{"choices": [{"delta": {"content": "word "}}]}] * 20
        events += [{"choices": [{"delta": {}, "finish_reason": "stop"}]}]
        events += [{"choices": [], "usage": {"prompt_tokens": 12000, "completion_tokens": 20}}]
        events[0] = events[0] | {"took": time.perf_counter() - started}
        reply = "".join(f"data: {json.dumps(each)}\n\n" for each in events) + "data: [DONE]\n\n"
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass


def through_the_gateway(given, address, root):
    files = {
        "caller/caller.py": CALLER,
        "repo/README": "",
        "tasks.yaml": json.dumps(
            {"repo": "repo", "statement": "Call.", "test_command": "false"}
            | {"tasks": [{"id": f"t{n}"} for n in range(given.trials)]}
        ),
        "agent.json": json.dumps(
            {"type": "command", "command": f"python $EVOSHARD_FILES/caller.py {given.calls}"}
            | {"files": "caller", "model": "m", "api_base": address}
            | {"prices": {"input": 1, "output": 1}}
        ),
    }
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    command = [sys.executable, "-m", "evoshard", "run", "--tasks", "tasks.yaml", "--out", "out"]
    command += ["--agent", "agent.json", "--workers", str(given.trials), "--sandbox", given.sandbox]
    command += ["--image", given.image] * (given.sandbox == "docker")
    subprocess.run(command, cwd=root, check=True, stdout=subprocess.DEVNULL)
    return [path.read_text() for path in root.glob("out/trials/*/*/agent.log")]


def directly(given, address):
    env = os.environ | {"OPENAI_BASE_URL": address, "OPENAI_API_KEY": "none"}
    command = [sys.executable, "-c", CALLER, str(given.calls)]
    callers = [
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)
        for _ in range(given.trials)
    ]
    return [caller.communicate()[0] for caller in callers]


def summary(outputs):
    lines = (output.rpartition("delays ")[2].partition("\n")[0] for output in outputs)
    delays = [1000 * each for line in lines for each in json.loads(line)]
    return (
        statistics.median(delays),
        statistics.mean(delays),
        statistics.quantiles(delays, n=20)[-1],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--calls", type=int, default=30)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--sandbox", default="docker")
    parser.add_argument("--image", default="rebuilt/base")
    given = parser.parse_args()
    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    server.everyone, server.seconds = threading.Barrier(given.trials, timeout=500), given.seconds
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}/v1"
    with tempfile.TemporaryDirectory() as root:
        ours = summary(through_the_gateway(given, address, Path(root)))
    bare = summary(directly(given, address))
    added = [a - b for a, b in zip(ours, bare, strict=True)]
    print(
        f"{'Delay in ms':12} {'median':>7} {'mean':>7} {'95%':>7}   load {os.getloadavg()[0]:.1f}"
    )
    for name, row in {"Gateway": ours, "Direct": bare, "Added": added}.items():
        print(f"{name:12} {' '.join(f'{each:7.1f}' for each in row)}")


if __name__ == "__main__":
    main()
