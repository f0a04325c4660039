"""A small agent that asks its model for commands, and the settings that run it."""

from tests.support import write

KEY = "sk-real-0123456789abcdefghij"
CALL_USD = (1000 * 3 + 100 * 15) / 1e6

AGENT = """\
import json, os, subprocess, sys, urllib.request

def main():
    messages = [{"role": "user", "content": open(os.environ["EVOSHARD_STATEMENT"]).read()}]
    while True:
        request = urllib.request.Request(
            os.environ["OPENAI_BASE_URL"] + "/chat/completions",
            json.dumps({"model": os.environ["EVOSHARD_MODEL"], "messages": messages}).encode(),
            {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]},
        )
        messages.append(said := json.load(urllib.request.urlopen(request))["choices"][0]["message"])
        if not said.get("tool_calls"):
            return print(said["content"])
        [call] = said["tool_calls"]
        command = json.loads(call["function"]["arguments"])["command"]
        done = subprocess.run(["bash", "-c", f"exec 2>&1; {command}"], stdout=subprocess.PIPE)
        output = done.stdout.decode()
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})

if __name__ == "__main__":
    main()
"""
PROJECT = """\
[build-system]
requires = ["flit-core"]
build-backend = "flit_core.buildapi"
[project]
name = "my_agent"
version = "1.0"
description = ""
scripts = {my-agent = "my_agent:main"}
"""


def write_project(folder):
    write(folder / "pyproject.toml", PROJECT)
    return write(folder / "my_agent.py", AGENT).parent


def reaching(model):
    return {
        "model": "m",
        "api_base": f"{model.url}/v1",
        "api_key_env": "MY_KEY",
        "prices": {"input": 3, "output": 15},
    }


def in_turn(*replies):
    """A script that gives each conversation these replies, however many there are at once."""

    def reply(request):
        said = request.get("messages") or request["input"]
        turns = [
            m for m in said if m.get("role") == "assistant" or m.get("type") == "function_call"
        ]
        return replies[min(len(turns), len(replies) - 1)]

    return [reply]
