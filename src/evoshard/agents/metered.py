"""An agent that is a program: how it is started, with the gateway as its way to its model."""

import contextlib
import dataclasses
import functools
import os
import time
from concurrent.futures import Future, wait
from typing import IO, TYPE_CHECKING, cast

from pydantic import Field

from evoshard.agents.installed import Installed
from evoshard.agents.job import AgentResult, Deadline, Job
from evoshard.agents.prices import Prices
from evoshard.errors import Refused
from evoshard.installs.built import Built
from evoshard.installs.install import Install
from evoshard.sandboxes.base import CHORE_SECONDS, Completed, Sandbox
from evoshard.sandboxes.local import LocalSandbox
from evoshard.threads import in_background

if TYPE_CHECKING:
    from evoshard.agents.gateway.calls import Gateway
    from evoshard.agents.gateway.upstream import Upstream

_REACH = frozenset({"api_base", "api_key_env", "prices", "patience"})
GATEWAY_SETTINGS = _REACH | {"max_cost", "web_search"}

_SET_UP = """\
export EVOSHARD_STATEMENT=$EVOSHARD_SCRATCH/statement.md EVOSHARD_USAGE=$EVOSHARD_SCRATCH/usage.json
export EVOSHARD_FILES=$EVOSHARD_SCRATCH/files/$EVOSHARD_FILES EVOSHARD_LOGS=$EVOSHARD_SCRATCH/logs
[ -z "$EVOSHARD_BIN" ] || PATH=$PATH:$EVOSHARD_BIN
if [ -n "$EVOSHARD_GATEWAY" ]; then
    echo $$ >"$EVOSHARD_SCRATCH/pid"
    export NO_PROXY=127.0.0.1${NO_PROXY:+,$NO_PROXY} no_proxy=127.0.0.1${no_proxy:+,$no_proxy}
fi
rm -rf "$EVOSHARD_LOGS"; mkdir "$EVOSHARD_LOGS"
cat >"$EVOSHARD_STATEMENT" && : >"$EVOSHARD_USAGE" && exec bash -c "$EVOSHARD_RUN" </dev/null
"""
# As Ctrl-C would, this spares what the command started in the background.
_INTERRUPT = 'read -r pid <"$EVOSHARD_SCRATCH/pid" && kill -INT -- "-$pid"; kill -KILL "$pid"'
_POLL_SECONDS = 0.5
_SECONDS_OF_GRACE, _SECONDS_TO_END = 3.0, 5.0
_UNTIMED = 365 * 86400.0


def run_command(job: Job, command: str, env: dict[str, str]) -> Completed:
    """Run an agent's command, with the job in its environment and the statement in a file."""
    described = {
        "EVOSHARD_RUN": command,
        "EVOSHARD_INSTANCE_ID": job.instance_id,
        "EVOSHARD_REPEAT": str(job.repeat),
        "EVOSHARD_ROLE": job.role,
        "EVOSHARD_TOOLS": ",".join(job.tools),
    }
    if job.max_steps:
        described["EVOSHARD_MAX_STEPS"] = str(job.max_steps)
    if job.logs:
        job.logs.write(f"\n[{job.node} output]\n".encode())
    return job.sandbox.run(
        _SET_UP,
        timeout=job.deadline.left,
        stdin=job.statement.encode(errors="replace"),
        env=env | described,
        activate=True,
        into=cast(IO[bytes], job.logs),
    )


class Metered(Installed):
    is_user_code = False
    not_behaviour = Installed.not_behaviour | _REACH

    model: str | None = Field(None, min_length=1)
    """As litellm names it. It turns the gateway on."""
    api_base: str | None = Field(None, pattern=r"^https?://[^@]+$")
    """The address of the model's server, as this machine reaches it."""
    api_key_env: str | None = None
    """The variable that holds the key, if it is not the provider's usual one."""
    prices: Prices | None = None
    """For a model that litellm's list lacks, or has wrong."""
    max_cost: float = Field(3, gt=0)
    """Dollars in one turn. The call that passes the limit is the last."""
    patience: float = Field(900, ge=0)
    """Seconds for which it waits out an outage or a rate limit."""
    web_search: bool = False
    """Whether the provider may search and fetch the web for it."""

    @property
    def served_model(self) -> str | None:
        """The one that the gateway serves it. None if it has no gateway."""
        return self.model

    @property
    def secret_names(self) -> tuple[str, ...]:
        return (self.api_key_env,) if self.api_key_env else ()

    @functools.cached_property
    def upstream(self) -> "Upstream":
        from evoshard.agents.gateway.upstream import Upstream

        return Upstream(model=self.served_model or "", **self.model_dump(include=set(_REACH)))

    def builds(self, kind: type[Sandbox]) -> tuple[Built, ...]:
        if not self.served_model or self.on_host or issubclass(kind, LocalSandbox):
            return super().builds(kind)
        if kind.attach is Sandbox.attach:
            raise Refused(
                f"{kind.__name__} has no `attach`, so it cannot carry an agent's model calls. Add "
                "that (see docs/reference/gateway.md), or use --sandbox docker, or where: host."
            )
        return (self._relay_python,)

    def unpriced(self) -> str | None:
        return self.upstream.unpriced() if self.served_model else None

    def check(self) -> list[str]:
        if self.served_model:
            self.upstream.check_access()
        if (unpriced := self.unpriced()) and "max_cost" in self.model_fields_set:
            raise Refused(f"The agent cannot keep to its ${self.max_cost:g} a task. {unpriced}")
        _ = self.built
        return [f"The cost will be null, and no max_cost holds. {unpriced}"] if unpriced else []

    def run_program(
        self, job: Job, command: str, env: dict[str, str], max_calls: int | None = None
    ) -> tuple[Completed, "Gateway | None"]:
        """Run a command, which has the install on its PATH and any gateway in its variables."""
        since = time.monotonic()
        attached = self.built.attach(job.sandbox) if self.built else None
        env = env | ({"EVOSHARD_BIN": attached.bin} if attached else {})
        if not self.served_model:
            job.deadline.excuse(since)
            job.log("user", job.statement)
            done = run_command(job, command, env)
            job.log("assistant", done.text, echo=False)
            return done, None

        from evoshard.agents.gateway.calls import Gateway
        from evoshard.agents.gateway.server import listening
        from evoshard.agents.gateway.tunnel import Tunnel

        gateway = Gateway(
            self.upstream,
            job,
            max_cost=None if self.unpriced() else self.max_cost,
            max_calls=max_calls,
            web_search=self.web_search,
        )
        way: contextlib.AbstractContextManager[int] = listening(gateway)
        if not isinstance(job.sandbox, LocalSandbox):
            python = (attached or self._relay_python.attach(job.sandbox)).python
            way = Tunnel(gateway, job.sandbox, python)
        with contextlib.closing(gateway):
            with way as port:
                job.deadline.excuse(since)
                # The deadline moves during an outage, so it is kept here and not by the sandbox.
                untimed = dataclasses.replace(job, deadline=Deadline(_UNTIMED))
                env |= self._variables(gateway, port)
                running = in_background(lambda: run_command(untimed, command, env))
                is_late = _follow(running, gateway)
                gateway.is_open = False
            if not running.done():
                _stop(running, job)
            done = running.result()
        if not gateway.calls:
            job.log("user", job.statement)
            job.log("assistant", done.text, echo=False)
        if isinstance(gateway.ending, Exception):
            raise gateway.ending
        if gateway.fault and not gateway.ending:
            raise gateway.fault
        return dataclasses.replace(done, exit_code=None) if is_late else done, gateway

    @functools.cached_property
    def _relay_python(self) -> Built:
        return self.built or Install().build()

    def _variables(self, gateway: "Gateway", port: int) -> dict[str, str]:
        address = f"http://127.0.0.1:{port}"
        keys = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"]
        if self.on_host:  # It would inherit the real ones.
            keys += filter(os.environ.get, ["ANTHROPIC_AUTH_TOKEN", self.api_key_env or ""])
        return {
            **dict.fromkeys(keys, gateway.token),
            **dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], f"{address}/v1"),
            **dict.fromkeys(["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"], address),
            "EVOSHARD_GATEWAY": address,
            "EVOSHARD_MODEL": self.upstream.name,
        }


def result_of(job: Job, done: Completed, gateway: "Gateway | None", answer: str) -> AgentResult:
    """How a program's turn ended."""
    if gateway and isinstance(gateway.ending, AgentResult):
        return gateway.ending._replace(answer=answer)
    if done.timed_out:
        return AgentResult("timeout", answer)
    rejection = gateway.rejection if gateway else None
    if rejection and rejection.kind == "too_large":
        return AgentResult(
            "limit", answer, f"The conversation grew too large: {rejection.message}."
        )
    rejected = f"Its last call was rejected: {rejection.message}." if rejection else None
    if not done.exit_code:
        return AgentResult("finished", answer, rejected)
    told = f"The command exited with status {done.exit_code}. {rejected or last_words(job, done)}"
    return AgentResult("crashed", answer, told.strip())


def last_words(job: Job, done: Completed) -> str:
    # Keys go before the cut, which could leave most of one behind.
    return job.secrets.hidden(done.text).strip()[-300:]


def _follow(running: Future[Completed], gateway: "Gateway") -> bool:
    """Wait until the command ends or has to be stopped. Returns whether its time ran out."""
    while not wait([running], min(_POLL_SECONDS, gateway.job.deadline.left)).done:
        if gateway.ending:
            if isinstance(gateway.ending, AgentResult):  # It may yet write down what it has.
                wait([running], min(_SECONDS_OF_GRACE, gateway.job.deadline.left))
            break
        if not gateway.job.deadline.left:
            return True
    return False


def _stop(running: Future[Completed], job: Job) -> None:
    if job.in_place:  # A server that it has started may be part of its result.
        job.sandbox.run(_INTERRUPT, timeout=CHORE_SECONDS)
        wait([running], _SECONDS_TO_END)
    while not running.done():  # The command may not even have started at the first try.
        job.sandbox.end_processes()
        wait([running], _SECONDS_TO_END)
