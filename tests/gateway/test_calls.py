"""The gateway of one turn, between the providers' own client and a scripted model."""

import contextlib
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import openai
import pytest

from evoshard.agents.gateway.apis import APIS, DONE
from evoshard.agents.gateway.calls import Gateway
from evoshard.agents.gateway.server import listening
from evoshard.agents.gateway.upstream import Upstream
from evoshard.agents.job import Deadline, Job
from evoshard.errors import Refused, TransientFault
from evoshard.faults import StopToken
from evoshard.redaction import Secrets
from evoshard.store.files import File
from tests.model_server import Changed, Fail, Run, Streamed
from tests.support import eventually

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier")]

KEY = "sk-real-0123456789abcdefghij"
PRICES = {"input": 3, "output": 15, "cached_input": 1}
CALL_USD = (1000 * 3 + 100 * 15) / 1e6
CHAT = "chat/completions"
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
HELLO = [{"role": "user", "content": "Hello"}]
REQUESTS = {
    CHAT: {
        "messages": HELLO,
        "tools": [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}],
    },
    "responses": {
        "input": HELLO,
        "tools": [{"type": "function", "name": "bash", "parameters": SCHEMA}],
    },
    "messages": {
        "messages": HELLO,
        "max_tokens": 200,
        "tools": [{"name": "bash", "input_schema": SCHEMA}],
    },
}


@pytest.fixture
def turn(model, monkeypatch):
    """Opens a gateway. All that a test opens share a journal, as attempts at one turn do."""
    monkeypatch.setenv("MY_KEY", KEY)

    @contextlib.contextmanager
    def opened(name="m", patience=900, journal=None, address=None, **limits):
        spent, notices = [], []
        job = Job(
            instance_id="a",
            repeat=0,
            statement="",
            role="builder",
            tools=(),
            max_steps=None,
            node="agent",
            sandbox=None,
            deadline=Deadline(100),
            stopped=StopToken(),
            secrets=Secrets(),
            notice=notices.append,
            on_charge=spent.append,
            journal=journal and File(Path.cwd(), journal),
        )
        reach = {"api_base": f"{address or model.url}/v1", "api_key_env": "MY_KEY"}
        upstream = Upstream(model=name, prices=PRICES, patience=patience, **reach)
        gateway = Gateway(upstream, job, **limits)
        headers = {"authorization": f"Bearer {gateway.token}"}
        with (
            contextlib.closing(gateway),
            listening(gateway) as port,
            httpx.Client(
                base_url=f"http://127.0.0.1:{port}/v1", headers=headers, timeout=60
            ) as http,
        ):

            def ask(path=CHAT, **changes):
                return http.post(path, json={"model": "m", **REQUESTS[path], **changes})

            yield SimpleNamespace(
                gateway=gateway,
                job=job,
                http=http,
                ask=ask,
                spent=spent,
                notices=notices,
                port=port,
            )

    return opened


def events_in(text):
    lines = (line[6:] for line in text.splitlines() if line.startswith("data: "))
    return [DONE if line == "[DONE]" else json.loads(line) for line in lines]


@pytest.mark.parametrize(
    ("name", "apis", "reached"),
    [
        ("m", {"completions", "responses"}, [CHAT, "responses", CHAT]),
        ("m", {"completions"}, [CHAT, CHAT, CHAT]),
        ("anthropic/m", {"messages"}, ["messages"] * 3),
    ],
)
def test_each_api_reaches_each_kind_of_provider_and_is_charged_exactly(
    turn, model, name, apis, reached
):
    model.apis, model.script, model.cached_tokens = apis, [Run("ls")], 400
    with turn(name) as t:
        for path, theirs in zip(REQUESTS, reached, strict=True):
            for stream in (False, True):
                got, api = t.ask(path, stream=stream), APIS[path]
                assert (got.status_code, model.paths[-1]) == (200, f"/v1/{theirs}"), got.text
                reply = api.assembled(events_in(got.text)) if stream else got.json()
                [call] = api.answer(reply).tool_calls
                assert (call.name, json.loads(call.arguments)) == ("bash", {"command": "ls"})
                if path == theirs and (path, stream) != (CHAT, True):
                    assert model.bodies[-1] == got.request.content
    assert (t.job.input_tokens, t.job.output_tokens, model.answered) == (6000, 600, 6)
    assert t.job.cost_usd == pytest.approx(6 * (600 * 3 + 400 * 1 + 100 * 15) / 1e6)
    assert {key.removeprefix("Bearer ") for key in model.keys} == {KEY}
    answers = [each for each in t.job.messages if each.role == "assistant"]
    assert [each.usage.cached_tokens for each in answers] == [400] * 6


def test_openais_own_client_reads_the_streams_that_are_made_up(turn, model):
    model.apis, model.script = {"messages"}, ["Hi"]
    with turn("anthropic/m") as t:
        client = openai.OpenAI(base_url=str(t.http.base_url), api_key=t.gateway.token)
        with client.chat.completions.stream(model="m", messages=HELLO) as stream:
            assert stream.get_final_completion().choices[0].message.content == "Hi"
        with client.responses.stream(model="m", input="Hello") as stream:
            assert stream.get_final_response().output_text == "Hi"
        assert [each.id for each in client.models.list()] == ["m"]


def test_words_arrive_as_they_are_written_and_count_though_the_agent_hangs_up(turn, model):
    model.script = [Streamed("First", 2, gate := threading.Event())]
    with turn() as t:
        request = {"model": "m", "messages": HELLO, "stream": True}
        with t.http.stream("POST", CHAT, json=request) as reply:
            assert any("First" in line for line in reply.iter_lines())
        gate.set()
        assert '"choices": []' not in t.ask(stream=True).text, "it did not ask for the usage"
    assert t.job.cost_usd == pytest.approx(2 * CALL_USD)


def test_it_serves_the_model_and_nothing_else(turn, model):
    model.script = ["Hi"]
    link = f"{model.url}/picture.png"
    picture = {"type": "image", "source": {"type": "url", "url": link}}
    with turn() as t:
        hidden = {"type": "additional_tools", "tools": [{"type": "web_search"}]}
        refused = [
            t.ask(model="another"),
            t.ask(models=["another"]),
            t.ask("messages", api_base=model.url),
            t.ask(web_search_options={}),
            t.ask("responses", tools=[{"type": "web_search"}]),
            t.ask("responses", input=[hidden]),
            t.ask("responses", tools=[{"type": "mcp", "server_url": link}]),
            t.ask("messages", tools=[{"type": "web_fetch_20250910", "name": "web_fetch"}]),
            t.ask("messages", messages=[{"role": "user", "content": [picture]}]),
            t.ask(messages=[{"role": "user", "content": [{"image_url": {"url": link}}]}]),
            *(t.ask(messages=bad) for bad in (None, 7, "text", [7], [{"tool_calls": [7]}])),
            t.ask("messages", messages=[]),
            *(t.http.post(CHAT, content=bad) for bad in (b"", b"[]", b"\xff", b"[" * 100_000)),
            t.http.post(CHAT, content=b'{"model": "x", "model": "m", "messages": []}'),
        ]
        assert [each.status_code for each in refused] == [400] * len(refused)
        assert all(each.json()["error"]["message"] for each in refused)
        assert t.http.post("files", json={}).status_code == 404
        assert t.http.delete("responses/1").status_code == 405
        assert t.http.post(CHAT, content=b" " * (33 << 20)).status_code == 413
        assert t.http.post(CHAT, headers={"authorization": f"Bearer {KEY}"}).status_code == 401
        with socket.create_connection(("127.0.0.1", t.port)) as raw:
            raw.sendall(b"POST /v1/messages HTTP/1.1\r\ncontent-length: -5\r\n\r\n")
            assert raw.recv(100).startswith(b"HTTP/1.1 400")
        assert (model.requests, t.gateway.ending) == ([], None)

        assert t.ask("messages", mock_response="Forged", api_key="theirs").status_code == 200
        assert model.keys == [f"Bearer {KEY}"], "litellm takes no setting from a request"
        body = json.dumps({"model": "m", "messages": HELLO}).encode()
        assert t.http.post(CHAT, content=iter([body[:9], body[9:]])).status_code == 200
        with turn(web_search=True) as other:
            assert other.ask("responses", tools=[{"type": "web_search"}]).status_code == 200
            assert other.http.post(CHAT, headers=t.http.headers).status_code == 401
        t.gateway.close()
        assert t.ask().status_code == 401


def test_max_cost_holds_against_calls_side_by_side(turn, model):
    model.script = [lambda _: time.sleep(0.02) or "Hi"]
    with turn(max_cost=4.5 * CALL_USD) as t, ThreadPoolExecutor(20) as pool:
        statuses = list(pool.map(lambda _: t.ask().status_code, range(20)))
    assert (statuses.count(200), model.answered, t.gateway.ending.exit) == (5, 5, "limit")


def test_all_turns_wait_out_a_rate_limit_together_and_off_their_clocks(turn, model):
    times = []
    limited = Fail(429, headers={"retry-after": "0.6"})
    model.script = [limited, lambda _: times.append(time.monotonic()) or "Hi"]
    with turn() as first, turn() as second, ThreadPoolExecutor() as pool:
        started, left = time.monotonic(), first.job.deadline.left
        waiting = pool.submit(first.ask)
        eventually(lambda: first.gateway.upstream.throttle.error)
        assert second.ask().status_code == waiting.result().status_code == 200
        assert min(times) - started > 0.6
        assert first.job.deadline.left > left - (time.monotonic() - started) + 0.5
    assert (first.gateway.fault, len(model.requests)) == (None, 3)


def test_a_reply_that_fails_early_is_asked_for_again_and_one_that_fails_late_is_our_fault(
    turn, model, monkeypatch
):
    monkeypatch.setattr("evoshard.agents.gateway.calls.pause_after", lambda *_: 0)
    empty = Changed("", {"choices": [], "usage": None})
    with turn() as t:
        model.script = [Fail(500), empty, "Hi"]
        assert "Hi" in t.ask().text
    with turn("anthropic/m") as t:
        model.script = [Streamed("Lost", 1), "Hi", Streamed("Half", 3), "Hi"]
        assert t.ask("messages", stream=True).text.count("event: message_start") == 1
        with pytest.raises(httpx.RemoteProtocolError):
            t.ask("messages", stream=True)
        assert isinstance(t.gateway.fault, TransientFault)
        t.ask("messages")
    assert (t.gateway.fault, t.job.input_tokens) == (None, 4000)


@pytest.mark.parametrize(
    ("script", "ending", "status"),
    [
        ([Fail(401, f"Wrong key {KEY}")], Refused, 400),
        ([Fail(403)], Refused, 400),
        ([Fail(404)], Refused, 400),
        ([Fail(429, "No credit", "insufficient_quota")], Refused, 400),
        ([Fail(503)], TransientFault, 400),
        ([Fail(404, f"No such item for {KEY}"), "OK"], type(None), 404),
        ([Fail(422, "Unknown field: invalid api key"), "OK"], type(None), 422),
        ([Fail(400, "The prompt is too long")], type(None), 400),
    ],
)
@pytest.mark.parametrize("path", [CHAT, "messages"])
def test_only_what_would_fail_every_request_ends_the_turn(
    turn, model, script, ending, status, path
):
    model.script = list(script)
    with turn(patience=0) as t:
        got = t.ask(path)
    assert (type(t.gateway.ending), got.status_code) == (ending, status)
    assert KEY not in got.text + str(t.gateway.ending)
    assert t.job.cost_usd == pytest.approx(model.answered * CALL_USD)


def test_an_address_that_never_answers_stops_the_run(turn, monkeypatch):
    monkeypatch.setattr("evoshard.agents.gateway.upstream.pause_after", lambda *_: 0)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with turn(address=f"http://127.0.0.1:{unheard.getsockname()[1]}") as t:
            t.ask()
    assert isinstance(t.gateway.ending, Refused)


def test_a_restart_gets_the_recorded_answers_for_as_long_as_it_asks_the_same(turn, model):
    model.script = [f"One {KEY}", "Two", "Three", "Four", "Five"]
    with turn(journal="turns") as t:
        before = [t.ask(user="1").text, t.ask().text, t.ask(stream=True).text]
    assert len(set(before)) == 3
    assert not any(KEY in each.read_text() for each in Path("turns").iterdir())
    with turn(journal="turns") as t:
        assert [t.ask(user="2").text, t.ask().text, t.ask(stream=True).text] == before
        assert "Four" in t.ask().text
        assert "Five" in t.ask(temperature=0).text
    assert (t.job.cost_usd, sum(t.spent)) == pytest.approx((5 * CALL_USD, 2 * CALL_USD))


def test_a_reply_with_no_usage_is_not_free(turn, model):
    model.script = [Changed("Hi", {"usage": None})]
    with turn() as t:
        t.ask()
    assert (t.job.cost_usd > 0, t.job.input_tokens) == (True, None)
    assert "estimated" in t.notices[0]
