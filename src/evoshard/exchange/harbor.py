"""The trials of a Harbor job, as records."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt

from evoshard.agents.job import total
from evoshard.errors import Refused, counted, listing
from evoshard.exchange import atif
from evoshard.exchange.joining import Joined
from evoshard.files.settings import validated
from evoshard.files.text import read_bytes, read_text
from evoshard.suites.base import Instance, Status, Suite
from evoshard.suites.harbor import rewards
from evoshard.trial.records import Record
from evoshard.workflows.trace import AgentExit

_RESULT = "result.json"
_MAX_BYTES = 256 << 20
_NO_REWARD = {"RewardFileNotFoundError", "RewardFileEmptyError", "VerifierOutputParseError"}
_TESTS_TIMED_OUT = "VerifierTimeoutError"
_AGENT_EXITS: dict[str, AgentExit] = {
    "AgentTimeoutError": "timeout",
    **dict.fromkeys(["ContextWindowExceededError", "ContextLengthExceededError"], "limit"),
    **dict.fromkeys(["OutputTokenExceededError", "OutputLengthExceededError"], "limit"),
    **dict.fromkeys(["NonZeroAgentExitCodeError", "AgentSafetyRefusalError"], "crashed"),
    "ContentPolicyViolationError": "crashed",
}


class _Model(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Span(_Model):
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def seconds(self) -> float | None:
        if not (self.started_at and self.finished_at):
            return None
        return self.finished_at.timestamp() - self.started_at.timestamp()


class _Usage(_Model):
    n_input_tokens: NonNegativeInt | None = None
    n_output_tokens: NonNegativeInt | None = None
    cost_usd: NonNegativeFloat | None = None


class _Rewards(_Model):
    rewards: dict[str, float] | None = None


class _Failure(_Model):
    exception_type: str
    exception_message: str = ""


class _Turn(_Model):
    step_name: str = ""
    agent_result: _Usage | None = None
    verifier_result: _Rewards | None = None
    exception_info: _Failure | None = None
    agent_execution: _Span | None = None
    verifier: _Span | None = None


class _Named(_Model):
    name: str


class _Agent(_Named):
    model_info: _Named | None = None


class HarborTrial(_Turn, _Span):
    """A trial's `result.json`."""

    folder: Path
    trial_name: str
    task_name: str
    task_id: dict[str, Any] = Field(default_factory=dict)
    task_checksum: str = ""
    agent_info: _Agent
    step_results: list[_Turn] | None = None
    reward_valid: bool = True
    """False where Harbor leaves the trial out of its mean. Older versions do not say."""

    @property
    def agent(self) -> str:
        model = self.agent_info.model_info
        return f"{self.agent_info.name}:{model.name}" if model else self.agent_info.name

    def instance_id(self, suite: Suite) -> str:
        """The longest end of the task's path that is an id, or else its name."""
        parts = PurePosixPath(str(self.task_id.get("path") or self.task_name)).parts
        ends = ["/".join(parts[start:]) for start in range(len(parts))]
        names = [*ends, self.task_name, self.task_name.rpartition("/")[2]]
        return next((each for each in names if each in suite.instances), names[-1])

    def joined(self, instance: Instance) -> Joined:
        turns = self.step_results or [self]
        usage = [each.agent_result for each in turns if each.agent_result]
        failures = [each.exception_info for each in [*(self.step_results or ()), self]]
        told = {each.exception_type: each.exception_message for each in failures if each}
        status, reward, detail = self._outcome(list(told))
        exits = [_AGENT_EXITS[each] for each in told if each in _AGENT_EXITS]
        details = [detail, *(f"Harbor had {name}: {text[:300]}" for name, text in told.items())]
        record = Record(
            instance_id=instance.id,
            repo=instance.repo,
            difficulty=instance.difficulty or None,
            status=status,
            resolved=status == "resolved",
            reward=reward,
            agent_exit=exits[0] if exits else None if status == "error" else "finished",
            cost_usd=total([each.cost_usd for each in usage]),
            input_tokens=total([each.n_input_tokens for each in usage]),
            output_tokens=total([each.n_output_tokens for each in usage]),
            agent_seconds=total([e.agent_execution.seconds for e in turns if e.agent_execution]),
            test_seconds=total([each.verifier.seconds for each in turns if each.verifier]),
            detail=" ".join(filter(None, details)) or None,
            started_at=self.started_at,
            finished_at=self.finished_at,
        )
        places = [f"steps/{each.step_name}" for each in self.step_results or ()] or ["."]
        log = b"".join(self._read(f"{place}/verifier/test-stdout.txt") for place in places)
        talks = (atif.messages_of(self._read(f"{place}/agent/trajectory.json")) for place in places)
        return Joined(record, log, tuple(message for talk in talks for message in talk))

    def _outcome(self, failures: Sequence[str]) -> tuple[Status, float | None, str | None]:
        """By the rules of our own runs, so that the two can be compared."""
        last = (self.step_results or [self])[-1]
        values = self.verifier_result and self.verifier_result.rewards
        if values and last.verifier_result and self.reward_valid:
            found = rewards.of_values(values, "Its result")
            return "resolved" if found.resolved else "unresolved", found.reward, found.detail
        if _TESTS_TIMED_OUT in failures:
            return "timeout", 0, None
        # Harbor notes only the first failure, so the agent's may hide that of the tests.
        is_agents = failures and set(failures) <= {*_NO_REWARD, *_AGENT_EXITS}
        if is_agents or (self.step_results and values and self.reward_valid):
            return "unresolved", 0, None
        return "error", None, None if failures else "Its tests were not run."

    def _read(self, name: str) -> bytes:
        """The agent could write here, so a link is not followed out."""
        path = (self.folder / name).resolve()
        is_own = path.is_relative_to(self.folder.resolve()) and path.is_file()
        return read_bytes(path, _MAX_BYTES) if is_own and path.stat().st_size < _MAX_BYTES else b""


def read_trials(path: Path) -> list[HarborTrial]:
    """Those in a trial's folder, a job's or a folder of jobs, in the order of their start."""
    folder = path.parent if path.name == _RESULT else path
    trials: dict[Path, HarborTrial] = {}
    for file in (each for up in ("", "*/", "*/*/") for each in sorted(folder.glob(up + _RESULT))):
        if not trials.keys().isdisjoint(file.parents):  # An agent has left it.
            continue
        try:
            content = json.loads(read_text(file, _MAX_BYTES))
        except (ValueError, RecursionError):
            raise Refused(f"{file} is not whole JSON. Remove that trial's folder.") from None
        if isinstance(content, dict) and "trial_name" in content:
            given = content | {"folder": file.parent}
            trials[file.parent] = validated(HarborTrial, given, str(file))
    return sorted(trials.values(), key=lambda e: e.started_at.timestamp() if e.started_at else 0)


def by_instance(trials: Sequence[HarborTrial], suite: Suite) -> dict[str, list[HarborTrial]]:
    """A trial that was named twice counts once."""
    found = defaultdict(list)
    for trial in {(each.trial_name, each.started_at): each for each in trials}.values():
        found[trial.instance_id(suite)].append(trial)
    return dict(found)


def notices(found: dict[str, list[HarborTrial]], suite: Suite) -> Iterator[str]:
    trials = [each for some in found.values() for each in some]
    yield f"Read {counted(len(trials), 'Harbor trial')}."
    if unrewarded := sum(not each.reward_valid for each in trials):
        yield (
            f"Harbor leaves {counted(unrewarded, 'trial')} with no valid reward out of its mean. "
            "Here they count as not resolved, so the score may be below Harbor's."
        )
    if changed := [each for each, some in found.items() if _differs(suite.instances[each], some)]:
        yield (
            f"The files of {counted(len(changed), 'task')} are not those that Harbor ran "
            f"({listing(changed, 3)}), so their results may not compare with a new run's."
        )


def _differs(instance: Instance, trials: Sequence[HarborTrial]) -> bool:
    folder = Path(instance.place)
    theirs = {each.task_checksum for each in trials} - {""}
    return bool(theirs) and not any(folder.rglob(".harborignore")) and theirs != {_checksum(folder)}


def _checksum(folder: Path) -> str | None:
    """Harbor's, which follows the Dirhash standard. None for a folder with no file in it."""
    entries = []
    for path in folder.iterdir():
        if path.is_file():
            with path.open("rb") as file:
                data = hashlib.file_digest(file, "sha256").hexdigest()
            entries.append(f"data:{data}\0name:{path.name}")
        elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
            inner = _checksum(path)
            if inner:
                entries.append(f"dirhash:{inner}\0name:{path.name}")
    text = "\0\0".join(sorted(entries)).encode(errors="surrogateescape")
    return hashlib.sha256(text).hexdigest() if entries else None
