"""An agent that is a program: its install, its way to its model, and how it is started."""

import functools
import os
import time
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self, cast

from pydantic import ConfigDict, Field

from evoshard.agents.base import Agent
from evoshard.agents.frozen_install import FrozenInstall, freeze
from evoshard.agents.job import AgentResult, Job
from evoshard.agents.llm import ACCESS_SETTINGS, ModelAccess
from evoshard.agents.snapshot import Keep
from evoshard.errors import Refused
from evoshard.files.text import anchored
from evoshard.installs.built import Built
from evoshard.installs.install import Install, cached
from evoshard.sandboxes.base import Completed, Sandbox
from evoshard.sandboxes.local import LocalSandbox

if TYPE_CHECKING:
    from evoshard.agents.gateway.calls import Gateway
    from evoshard.agents.gateway.upstream import Upstream

GATEWAY_SETTINGS = ACCESS_SETTINGS | {"max_cost", "web_search"}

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


class Program(ModelAccess, Agent):
    """It may have packages of its own, and with a `served_model` it has the gateway."""

    model_config = ConfigDict(serialize_by_alias=True)
    is_user_code = False
    not_behaviour = ACCESS_SETTINGS | {"packages", "frozen_install"}

    model: str | None = Field(None, min_length=1)
    """As litellm names it. It turns the gateway on."""
    max_cost: float = Field(3, gt=0)
    """Dollars in one turn. The call that passes the limit is the last."""
    web_search: bool = False
    """Whether the provider may search and fetch the web for it."""
    packages: Install | None = Field(None, alias="install")
    """Its own packages, which are built once and mounted in each sandbox."""
    frozen_install: Path | None = None
    """Written by a run: the versions that it got, and its copies of the local sources."""

    @property
    def wanted(self) -> Install | None:
        """What is to be installed."""
        return self.packages

    @functools.cached_property
    def built(self) -> Built | None:
        """The first use installs it, unless this machine has already. That may raise Refused."""
        lock = self._frozen.lock if self._frozen else None
        if lock and (found := cached(lock.request, lock.key)):
            return found  # It may have come with the run, to a machine that lacks its sources.
        if self._frozen and self.packages:
            return self._frozen.with_copies(self.packages).build(lock)
        return self.wanted.build(lock) if self.wanted else None

    @property
    def served_model(self) -> str | None:
        """The one that the gateway serves it. None if it has no gateway."""
        return self.model

    @functools.cached_property
    def upstream(self) -> "Upstream":
        from evoshard.agents.gateway.upstream import Upstream

        access = self.model_dump(include=set(ACCESS_SETTINGS))
        return Upstream(model=self.served_model or "", **access)

    @property
    def carried_paths(self) -> list[Path]:
        return self.packages.local_paths if self.packages else []

    def located(self, folder: Path) -> Self:
        if self.frozen_install:  # The originals may be gone by now.
            frozen = anchored(folder, self.frozen_install).resolve()
            return self.model_copy(update={"frozen_install": frozen})
        return self.model_copy(update={"packages": self.packages and self.packages.located(folder)})

    def behaviour(self) -> object:
        """An install counts by its content, and not by its paths."""
        if not self.packages:
            return super().behaviour()
        request = self._frozen.lock.request if self._frozen else self.packages.digest
        return super().behaviour(), request

    def versions(self) -> dict[str, str]:
        return dict(self.built.lock.packages) if self.built else {}

    def settings(self, keep: Keep | None = None) -> dict[str, Any]:
        own = super().settings(keep)
        if keep and self.built:
            own["frozen_install"] = keep(
                self._frozen.snapshot if self._frozen else freeze(self.packages, self.built.lock)
            )
        return own

    def builds(self, kind: type[Sandbox]) -> tuple[Built, ...]:
        if self.on_host:
            return ()
        if not self.served_model or issubclass(kind, LocalSandbox):
            return (self.built,) if self.built else ()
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
        _ = self.built  # A failed install is to be met now, and not in a trial.
        return [f"The cost will be null, and no max_cost holds. {unpriced}"] if unpriced else []

    def run_program(
        self, job: Job, command: str, env: dict[str, str], max_calls: int | None = None
    ) -> tuple[Completed, "Gateway | None"]:
        """Run a command, which has the install on its PATH and any gateway in its variables."""
        since = time.monotonic()
        attached = self.built.attach(job.sandbox) if self.built else None
        if attached:
            env = env | {"EVOSHARD_BIN": attached.bin, "EVOSHARD_PYTHON": attached.python}
        if not self.served_model:
            job.deadline.excuse(since)
            job.log("user", job.statement)
            done = run_command(job, command, env)
            job.log("assistant", done.text, echo=False)
            return done, None

        from evoshard.agents.gateway.calls import Gateway
        from evoshard.agents.gateway.turn import run_with_gateway

        python = None
        if not isinstance(job.sandbox, LocalSandbox):
            python = (attached or self._relay_python.attach(job.sandbox)).python
        gateway = Gateway(
            self.upstream,
            job,
            max_cost=None if self.unpriced() else self.max_cost,
            max_calls=max_calls,
            web_search=self.web_search,
        )
        if self.on_host:  # It would inherit the real keys.
            keys = filter(os.environ.get, ["ANTHROPIC_AUTH_TOKEN", self.api_key_env or ""])
            env = env | dict.fromkeys(keys, gateway.token)

        def run(untimed: Job, variables: dict[str, str]) -> Completed:
            return run_command(untimed, command, env | variables)

        return run_with_gateway(gateway, run, relay_python=python, since=since), gateway

    @functools.cached_property
    def _frozen(self) -> FrozenInstall | None:
        return FrozenInstall(self.frozen_install) if self.frozen_install else None

    @functools.cached_property
    def _relay_python(self) -> Built:
        return self.built or Install().build()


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
