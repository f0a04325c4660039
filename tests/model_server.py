"""A scripted model on loopback, which speaks OpenAI's chat and responses APIs and Anthropic's."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100


@dataclass
class Run:
    """A reply that calls the shell tool."""

    command: object


@dataclass
class Fail:
    status: int
    message: str = "scripted failure"
    code: str | None = None
    headers: dict = field(default_factory=lambda: {"retry-after": "0.05"})


@dataclass
class Changed:
    """A chat completion with some of its top-level fields replaced."""

    reply: object
    fields: dict


def submit(report="done"):
    return Run(f"printf '%s\\n' COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT '{report}'")


class ModelServer(ThreadingHTTPServer):
    """`script` holds replies: text, Run, Fail, Changed or a function. The last repeats."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.keys = [], [], []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def next_reply(self, request):
        self.requests.append(request)
        reply = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        return reply(request) if callable(reply) else reply

    def handle_error(self, request, client_address):
        """A client that hangs up is no news."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        forms = {"completions": _chat, "messages": _messages, "responses": _responses}
        if not (form := forms.get(self.path.split("?")[0].rpartition("/")[2])):
            return self.send_error(404)
        self.server.keys.append(self.headers["authorization"] or self.headers["x-api-key"])
        reply = self.server.next_reply(request)
        if isinstance(reply, Fail):
            error = {"message": reply.message, "type": reply.code or "error", "code": reply.code}
            return self._send(reply.status, {"type": "error", "error": error}, reply.headers)
        call = f"call_{len(self.server.requests)}"
        if isinstance(reply, Changed):
            return self._send(200, form(reply.reply, call, request) | reply.fields, {})
        return self._send(200, form(reply, call, request), {})

    def _send(self, status, content, headers):
        kind, body = "application/json", json.dumps(content)
        if isinstance(content, list):
            kind = "text/event-stream"
            body = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in content)
        self.send_response(status)
        for name, value in {"content-type": kind, "content-length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _chat(reply, call, request):
    message = {"role": "assistant", "content": reply}
    if isinstance(reply, Run):
        function = {"name": "bash", "arguments": json.dumps({"command": reply.command})}
        calls = [{"id": call, "type": "function", "function": function}]
        message |= {"content": None, "tool_calls": calls}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    return {
        "id": call,
        "object": "chat.completion",
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": usage | {"total_tokens": INPUT_TOKENS + OUTPUT_TOKENS},
    }


def _messages(reply, call, request):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}
    if isinstance(reply, Run):
        block = {"type": "tool_use", "id": call, "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": reply.command})}
    message = {"id": call, "type": "message", "role": "assistant", "model": request["model"]}
    message |= {"content": [], "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 0}}
    ending = {"stop_reason": "tool_use" if isinstance(reply, Run) else "end_turn"}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def _responses(reply, call, request):
    if isinstance(reply, Run):
        item = {"type": "function_call", "call_id": call, "name": "exec_command"}
        item["arguments"] = json.dumps({"cmd": reply.command})
    else:
        item = {"type": "message", "role": "assistant", "id": call}
        item["content"] = [{"type": "output_text", "text": reply}]
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
    return [
        {"type": "response.created", "response": {"id": call}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": call, "usage": usage}},
    ]
