"""The agents that run mini-swe-agent's loop on this machine, with its commands in the sandbox."""

import functools
import importlib.metadata
import importlib.util
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field

from evoshard.agents.guidance import Guided
from evoshard.agents.job import AgentResult, Job
from evoshard.agents.llm import ACCESS_SETTINGS, ChatModel
from evoshard.errors import Refused
from evoshard.files.stored import digest


class MiniBase(ChatModel, Guided):
    is_user_code = False
    not_behaviour = ACCESS_SETTINGS

    type: str

    @property
    def label(self) -> str:
        return f"{self.type}:{self.model}"

    def versions(self) -> dict[str, str]:
        self._package()
        return {"model": self.model, "mini-swe-agent": importlib.metadata.version("mini-swe-agent")}

    def _package(self) -> Path:
        """The folder of mini-swe-agent, which is slow to import."""
        spec = importlib.util.find_spec("minisweagent")
        if not spec or not spec.origin:
            raise Refused(f"{self.label} needs mini-swe-agent. Install evoshard[mini].")
        return Path(spec.origin).parent

    def _check_model(self, cost_limit: float | None) -> list[str]:
        """Refuse a model that cannot be reached, or cannot be held to `cost_limit`."""
        self._package()
        self.check_access()
        notices = super().check()
        if not (unpriced := self.unpriced()):
            return notices
        if cost_limit:
            raise Refused(f"{self.label} cannot keep to its ${cost_limit:g} a task. {unpriced}")
        return [
            *notices,
            f"The cost will be null, and only steps and time limit a task. {unpriced}",
        ]


class Mini(MiniBase):
    """evoshard's prompt, no network, and whatever it has edited is scored."""

    needs_instructions = True

    type: Literal["mini"] = "mini"
    max_steps: int = Field(250, ge=1)
    """Model calls in one turn, unless the node sets its own."""
    max_cost: float = Field(3, gt=0)
    """Dollars in one turn. The call that passes the limit is the last."""
    command_timeout: float = Field(60, gt=0)
    """Seconds for one of its commands."""
    tool_calls: bool = True
    """If false, the model writes its commands in fenced blocks."""

    def versions(self) -> dict[str, str]:
        return super().versions() | {
            "prompt": self.prompt_name,
            "network": "off",
            "scored": "all edits, also after a limit",
            "limits": _limits(self.max_steps, self.max_cost, self.command_timeout),
        }

    def check(self) -> list[str]:
        return self._check_model(self.max_cost if "max_cost" in self.model_fields_set else None)

    def run(self, job: Job) -> AgentResult:
        from evoshard.agents.mini_loop import run_with_our_config

        return run_with_our_config(self, job)


class MiniSweBench(MiniBase):
    """mini-swe-agent as it runs SWE-bench itself, by the configuration in its package."""

    type: Literal["mini-swebench"] = "mini-swebench"

    @property
    def needs_network(self) -> bool:
        return True

    @functools.cached_property
    def swebench_config(self) -> dict[str, Any]:
        path = self._package() / "config" / "benchmarks" / "swebench.yaml"
        return dict(yaml.safe_load(path.read_bytes()))

    def versions(self) -> dict[str, str]:
        agent, environment = self.swebench_config["agent"], self.swebench_config["environment"]
        return super().versions() | {
            "prompt": f"mini-swe-agent's swebench.yaml ({digest(self.swebench_config)[:8]})",
            "network": "on",
            "scored": "the submitted patch, nothing after a limit",
            "limits": _limits(agent["step_limit"], agent["cost_limit"], environment["timeout"]),
        }

    def check(self) -> list[str]:
        return self._check_model(self.swebench_config["agent"]["cost_limit"])

    def run(self, job: Job) -> AgentResult:
        from evoshard.agents.mini_loop import run_with_swebench_config

        if job.in_place:
            raise Refused(
                f"{self.label} submits a patch, but a Harbor task is judged by the state of its "
                f"container. Use mini:{self.model}."
            )
        return run_with_swebench_config(self, job)


def _limits(steps: int, dollars: float, command_seconds: float) -> str:
    return f"{steps} steps, ${dollars:g}, {command_seconds:g} s a command"
