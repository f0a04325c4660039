"""The model calls of one turn: each is checked, held to the limits, charged and logged."""

import json
import secrets
import threading
import time
from collections import Counter
from collections.abc import Mapping
from typing import Protocol

from evoshard.agents.gateway.apis import Api
from evoshard.agents.gateway.journal import Answer, Journal
from evoshard.agents.gateway.requests import Denied, Request, checked
from evoshard.agents.gateway.upstream import Reply, Upstream, tokens_in
from evoshard.agents.job import AgentResult, Job
from evoshard.agents.llm import TRIES_AT_A_SILENT_ADDRESS, pause_after
from evoshard.agents.prices import Tokens
from evoshard.agents.provider_errors import ProviderError
from evoshard.errors import TransientFault
from evoshard.faults import retry
from evoshard.workflows.trace import Message, Usage

_POLL_SECONDS = 0.1
_SECONDS_FOR_LAST_CALLS = 10.0
_FOR_EVERYONE = (None, 429, 502, 503, 529)
"""Statuses that speak of the provider, where a 500 may speak of one request."""
_OVER = "This turn is over."


class Caller(Protocol):
    """The agent's end of one request. Writing to one that has hung up does nothing."""

    def send_part(self, content: bytes) -> None:
        """Begin or go on with a stream."""

    def send_rest(self, status: int, content_type: str, content: bytes) -> None: ...

    def break_off(self) -> None: ...

    def has_hung_up(self) -> bool: ...


class _Temporary(Exception):
    def __init__(self, error: ProviderError, status: int | None) -> None:
        super().__init__(error.message)
        self.error, self.status = error, status


class Gateway:
    """Serves one turn, from any number of threads. Its token is good until it is closed."""

    def __init__(
        self,
        upstream: Upstream,
        job: Job,
        *,
        max_cost: float | None = None,
        max_calls: int | None = None,
        web_search: bool = False,
    ) -> None:
        self.upstream, self.job = upstream, job
        self.token = f"evoshard-{secrets.token_hex(24)}"
        self.is_open = True
        self.requests = self.calls = 0
        """How many the agent has made, and how many were answered."""
        self.answer = ""
        self.ending: AgentResult | Exception | None = None
        """Why the agent has to be stopped now."""
        self.fault: TransientFault | None = None
        """A call that we lost. It counts against us unless a later one is answered."""
        self.rejection: ProviderError | None = None
        """Why the last call was turned down, if it was."""
        self._max_cost, self._max_calls, self._web_search = max_cost, max_calls, web_search
        self._client = upstream.client()
        with job.deadline.paused():
            self._journal = Journal(job.journal, job.secrets)
        self._changed, self._is_done = threading.Condition(), False
        self._in_flight, self._dollars, self._dearest = 0, 0.0, 0.0
        self._logged: Counter[object] = Counter()
        job.charge(None if upstream.unpriced() else 0.0)

    def serve(self, api: Api, body: bytes, headers: Mapping[str, str], caller: Caller) -> None:
        """Answer one request, or raise Denied."""
        self.requests += 1
        models = {self.upstream.model, self.upstream.name}
        try:
            request = checked(api, body, headers, models, web=self._web_search)
        except Denied as denial:
            self.rejection = ProviderError("rejected", str(denial).rstrip("."))
            self.job.notice(self.job.secrets.hidden(f"The gateway refused a call. {denial}"))
            raise
        try:
            if self._admit(request, caller):
                try:
                    self._call(request, caller)
                finally:
                    with self._changed:
                        self._in_flight -= 1
                        self._changed.notify_all()
        except Denied:
            raise
        except Exception as error:  # The turn raises it, so that it is never the agent's failure.
            self.ending = self.ending or error
            raise Denied(400, _OVER) from None

    def lose_calls(self, cause: str) -> None:
        """Tell it that the answers under way will not reach the agent."""
        if self._in_flight:
            self.fault = TransientFault(cause)

    def close(self) -> None:
        """Calls under way are paid for, so they get a moment to tell their usage."""
        self.is_open = False
        with self._changed:
            seconds = 0 if self.job.stopped.is_set() else _SECONDS_FOR_LAST_CALLS
            if self._changed.wait_for(lambda: not self._in_flight, seconds):
                self._client.close()
            self._is_done = True

    def _admit(self, request: Request, caller: Caller) -> bool:
        """Whether the provider is to be asked. If not, the journal has answered."""
        with self._changed:
            self._changed.wait_for(self._has_room)
            if self._max_cost and self._dollars >= self._max_cost - 1e-9:
                self._end_at(f"It reached its max_cost of ${self._max_cost:g}.")
            if self._max_calls and self.calls + self._in_flight >= self._max_calls:
                self._end_at(f"It reached its max_steps of {self._max_calls}.")
            if self.ending or not self.is_open:
                raise Denied(400, _OVER)
            with self.job.deadline.paused():
                recorded = self._journal.take(request)
            if recorded:
                self.job.deadline.catch_up(self.job.deadline.left - recorded.seconds)
                self._charge(recorded.cost_usd, recorded.tokens, paid_before=True)
                self._deliver(caller, recorded.content_type, recorded.body)
                self._note(request, recorded)
                return False
            self.job.check_budget()
            self._in_flight += 1
            return True

    def _has_room(self) -> bool:
        """Calls go side by side only while the limit would bear that many of the dearest yet."""
        if not (self._in_flight and self._max_cost):
            return True
        return bool(self.calls) and self._dollars + self._in_flight * self._dearest < self._max_cost

    def _end_at(self, limit: str) -> None:
        self.ending = self.ending or AgentResult("limit", detail=limit)
        raise Denied(400, limit)

    def _call(self, request: Request, caller: Caller) -> None:
        reply, seconds = self._ask(request, caller)
        if reply.error:
            self._fail(request, reply, reply.error, caller)
            return
        # The next call waits for this lock, so it is judged with this one charged.
        with self._changed:
            self._deliver(caller, reply.content_type, reply.body[reply.passed_on :])
            cost, tokens = self._charge_reply(request, reply)
            answer = Answer(
                content_type=reply.content_type,
                body=reply.body,
                message=self._hidden(request.api.answer(reply.fields)),
                tokens=tokens,
                cost_usd=cost,
                seconds=seconds,
            )
            if not self._is_done:
                self._journal.add(request, answer)
            self._note(request, answer)

    def _deliver(self, caller: Caller, content_type: str, body: bytes) -> None:
        if not caller.has_hung_up():
            self.fault = self.rejection = None
        caller.send_rest(200, content_type, body)

    def _fail(self, request: Request, reply: Reply, error: ProviderError, caller: Caller) -> None:
        if reply.passed_on and error.kind in ("temporary", "fatal"):
            self.fault = TransientFault(f"{self.upstream.model} failed midway: {error.message}")
            caller.break_off()
            return
        # One request can be turned down in the words of a bad key or model. A probe tells.
        is_doubtful = error.kind == "rejected" and (not self.calls or reply.status == 403)
        if reply.status in (401, 402) or (error.kind == "fatal" and reply.status in (None, 429)):
            raise self.upstream.refusal(error)
        if error.kind == "fatal" or is_doubtful:
            fields = request.api.probe(self.upstream.name)
            probe = Request(request.api, fields, json.dumps(fields).encode(), {}, [])
            answered, _ = self._ask(probe, caller, is_probe=True)
            if answered.error:
                raise self.upstream.refusal(answered.error)
            self._charge_reply(probe, answered)
        self.rejection, self.fault = error, None
        body = self.job.secrets.hidden_in_log(reply.body[reply.passed_on :])
        if reply.status == 200 and body:
            caller.send_rest(200, reply.content_type, body)
        else:
            status = reply.status if reply.status and 400 <= reply.status < 500 else 400
            raise Denied(status, error.message, body)

    def _ask(
        self, request: Request, caller: Caller, *, is_probe: bool = False
    ) -> tuple[Reply, float]:
        """Ask through any outage. Returns the reply, and the seconds that it alone took."""
        throttle, model = self.upstream.throttle, self.upstream.model
        give_up_at = time.monotonic() + self.upstream.patience

        def sleep(seconds: float, cause: object) -> None:
            until = time.monotonic() + seconds
            fault = TransientFault(f"{model} stayed unavailable: {cause}")
            if until > give_up_at:
                raise fault
            self.fault = fault
            while (since := time.monotonic()) < until:
                self.job.stopped.sleep(min(until - since, _POLL_SECONDS))
                self._excuse(since)
                if self.ending or not self.is_open or caller.has_hung_up():
                    raise Denied(400, _OVER)

        def once() -> tuple[Reply, float]:
            while seconds := throttle.seconds_to_wait():
                sleep(min(seconds, _POLL_SECONDS), throttle.error and throttle.error.message)
            started = time.monotonic()
            reply = self.upstream.send(self._client, request, pass_on)
            error = reply.error if reply.error and reply.error.kind == "temporary" else None
            throttle.report(started, error if reply.status in _FOR_EVERYONE else None)
            throttle.has_answered |= reply.status is not None
            if reply.error and (reply.passed_on or any(tokens_in(request.api, reply.fields))):
                self._charge_reply(request, reply)
            if error:
                self._excuse(started)
                if not reply.passed_on:
                    raise _Temporary(error, reply.status)
            return reply, time.monotonic() - started

        def pass_on(content: bytes) -> None:
            if not is_probe:
                caller.send_part(content)

        def pause(failure: Exception, failures: int) -> float | None:
            if not isinstance(failure, _Temporary):
                return None
            if failures >= TRIES_AT_A_SILENT_ADDRESS and not throttle.has_answered:
                raise self.upstream.refusal(failure.error)
            if failures == 3:
                self.job.notice(
                    f"{model} is unavailable or rate-limited, so its calls are waiting."
                )
            if failure.status in _FOR_EVERYONE:  # The throttle has the rest of the wait.
                sleep(failure.error.retry_after or 0, failure)
            else:
                sleep(pause_after(failure.error, failures), failure)
            return 0

        return retry(once, pause)

    def _excuse(self, since: float) -> None:
        with self._changed:
            if self.is_open:
                self.job.deadline.excuse(since)

    def _charge_reply(self, request: Request, reply: Reply) -> tuple[float | None, Tokens | None]:
        tokens: Tokens | None = tokens_in(request.api, reply.fields)
        if tokens and any(tokens):
            cost = self.upstream.cost(tokens)
        elif self.upstream.unpriced():
            cost = tokens = None
        else:
            self.job.notice(
                f"{self.upstream.model} did not report the tokens of a call, so its cost is "
                "estimated."
            )
            asked = request.body.decode(errors="replace")
            cost = self.upstream.cost(Tokens.estimated(asked, json.dumps(reply.fields)))
            tokens = None
        self._charge(cost, tokens)
        return cost, tokens

    def _charge(self, cost: float | None, tokens: Tokens | None, paid_before: bool = False) -> None:
        with self._changed:
            self._dollars += cost or 0
            self._dearest = max(self._dearest, cost or 0)
            read, written = (tokens.input, tokens.output) if tokens else (None, None)
            self.job.charge(cost, read, written, paid_before=paid_before)

    def _note(self, request: Request, answer: Answer) -> None:
        """Log what is new in the request, which repeats the conversation, and then the answer."""
        seen: Counter[object] = Counter()
        new = []
        for message in request.conversation:
            key = hash((message.role, message.text, message.tool_call_id))
            seen[key] += 1
            if seen[key] > self._logged[key] and not (message.role == "assistant" and self.calls):
                new.append(message)
        self._logged |= seen
        for message in new or request.conversation[-1:]:
            self._log(self._hidden(message))
        tokens = answer.tokens
        usage = Usage(
            model=self.upstream.model,
            cost_usd=answer.cost_usd,
            input_tokens=tokens.input if tokens else None,
            output_tokens=tokens.output if tokens else None,
            cached_tokens=tokens.cache_read if tokens else None,
        )
        self._log(answer.message, usage)
        self.calls, self.answer = self.calls + 1, answer.message.text or self.answer

    def _log(self, message: Message, usage: Usage | None = None) -> None:
        calls = message.tool_calls
        text = "\n".join(filter(None, [message.text, *map(str, calls)]))
        self.job.log(
            message.role, text, tool_calls=calls, tool_call_id=message.tool_call_id, usage=usage
        )

    def _hidden(self, message: Message) -> Message:
        hide = self.job.secrets.hidden
        calls = tuple(
            call.model_copy(update={key: hide(value) for key, value in call})
            for call in message.tool_calls
        )
        answers = message.tool_call_id and hide(message.tool_call_id)
        return Message(
            role=hide(message.role), text=hide(message.text), tool_calls=calls, tool_call_id=answers
        )
