"""`evoshard.json`: what an export knows, and the official files have no place for."""

from typing import NamedTuple

from evoshard.exchange import official, patches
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
    """Without its patch, unless that is blank or the official files hold it in another form."""
    patch_digest: str | None
    has_log: bool

    @classmethod
    def of(cls, record: Record) -> "Extra":
        exported = record.patch and patches.portable(record.patch)
        dropped = ["log_path", "trajectory_path"]
        if _digest(exported) and exported == record.patch:
            dropped.append("patch")
        bare = record.model_copy(update=dict.fromkeys(dropped))
        return cls(bare, _digest(exported), bool(record.log_path))

    def fits(self, read: Record) -> bool:
        """Whether the official files still say what they said when they were exported."""
        same_outcome = official.outcome(read.status) == official.outcome(self.record.status)
        return same_outcome and _digest(read.patch) == self.patch_digest

    def added_to(self, read: Record) -> Record:
        """Never changes what a patch does, or whether it is resolved."""
        if self.fits(read):
            is_elsewhere = self.patch_digest and not self._has_same_change(read.patch)
            return self.record.model_copy(update={"patch": read.patch} if is_elsewhere else {})
        if _digest(read.patch) == self.patch_digest:
            return read.model_copy(update={k: getattr(self.record, k) for k in _OF_THE_AGENT})
        return read

    def _has_same_change(self, patch: bytes | None) -> bool:
        return patches.portable(self.record.patch or b"") == patch


class Extras(Stored):
    manifest: Manifest
    trials: tuple[Extra, ...]


def _digest(patch: bytes | None) -> str | None:
    return digest(patch) if patch and patch.strip() else None
