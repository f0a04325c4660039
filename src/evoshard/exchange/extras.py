"""`evoshard.json`: what an export knows, and the official files have no place for."""

from typing import NamedTuple

from evoshard.exchange import official
from evoshard.files.stored import Stored, digest
from evoshard.runs.manifest import Manifest
from evoshard.trial.records import Record

NAME = "evoshard.json"
TRAJECTORIES = "trajs"

_OF_THE_AGENT = (
    *("agent_exit", "agent_seconds", "nodes"),
    *("cost_usd", "lost_cost_usd", "input_tokens", "output_tokens"),
)


class Extra(NamedTuple):
    record: Record
    """Without its patch, unless that is blank. The official files are the source of the others."""
    patch_digest: str | None
    has_log: bool

    @classmethod
    def of(cls, record: Record) -> "Extra":
        dropped = ["log_path", "trajectory_path", *["patch"] * bool(_digest(record))]
        bare = record.model_copy(update=dict.fromkeys(dropped))
        return cls(bare, _digest(record), bool(record.log_path))

    def fits(self, read: Record) -> bool:
        """Whether the official files still say what they said when they were exported."""
        same_outcome = official.outcome(read.status) == official.outcome(self.record.status)
        return same_outcome and _digest(read) == self.patch_digest

    def added_to(self, read: Record) -> Record:
        """Never changes a patch, or whether it is resolved."""
        if self.fits(read):
            return self.record.model_copy(update={"patch": read.patch} if self.patch_digest else {})
        if _digest(read) == self.patch_digest:
            return read.model_copy(update={k: getattr(self.record, k) for k in _OF_THE_AGENT})
        return read


class Extras(Stored):
    manifest: Manifest
    trials: tuple[Extra, ...]


def _digest(record: Record) -> str | None:
    return digest(record.patch) if record.patch and record.patch.strip() else None
