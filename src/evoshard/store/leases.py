"""Locks in a bucket, made of conditional writes.

A lock is an object that names its holder. A holder is one process in one folder, and rewrites one
heartbeat for all its locks. Whoever sees that heartbeat stand still for a whole lease revokes it,
and may take the locks. No two machines' clocks are compared.

A holder that was only cut off finds its heartbeat revoked before its next write. From then on it
may add a file that is missing, such as a rollout that it has paid for, but replace or remove none.
"""

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from evoshard import faults, liveness
from evoshard.errors import Refused, WorkRemains
from evoshard.files.stored import Damaged, Stored
from evoshard.progress import listener
from evoshard.store.bucket import Away, Bucket, Conflict, Content, Denied

LEASE_SECONDS = 20.0
TRIAL_LEASE_SECONDS = 120.0
"""Longer, since a worker that is cut off has a rollout in hand, and nobody is kept waiting."""
HEARTBEATS = ".heartbeats"
_BEATS_PER_LEASE = 5
_POLL_SECONDS = 0.5


class Claim(Stored):
    """The content of a lock."""

    heartbeat: str
    """Its key from the folder."""
    folder_depth: int
    """How many folders up from the lock that folder is."""


class Heartbeat(Stored):
    machine: str | None
    """Its `liveness.process_table`."""
    pid: int
    count: int = 0
    revoked: bool = False


class Terms(NamedTuple):
    guarded: str
    """The prefix of the keys that the lock is on."""
    lease: float
    """How long to watch a silent holder before taking over. At least LEASE_SECONDS."""
    refusal: str | None
    on_lost: Callable[[WorkRemains], object] | None


class Holder:
    """This process, as the holder of locks in one folder."""

    def __init__(self, bucket: Bucket, folder: str) -> None:
        self.bucket, self.folder = bucket, folder
        self.name = f"{HEARTBEATS}/{secrets.token_hex(8)}"
        self.key = f"{folder}/{self.name}".lstrip("/")
        self.held: dict[str, Terms] = {}
        """By the lock's key, with those that are being taken."""
        self.unreleased: set[str] = set()
        """Locks that were let go during an outage, and still name this holder."""
        self.lost: WorkRemains | None = None
        self.ended = threading.Event()
        self._etag: str | None = None
        self._count, self._renewed, self._beating = 0, -LEASE_SECONDS, threading.RLock()
        threading.Thread(target=self._keep_beating, daemon=True).start()

    def confirm(self) -> None:
        """Find out whether the lease still holds, unless it must."""
        # The wall clock, since the monotonic one stands still while a machine sleeps.
        if not 0 <= time.time() - self._renewed < LEASE_SECONDS / 2:
            with self._beating:
                if not 0 <= time.time() - self._renewed < LEASE_SECONDS / 2:
                    self._beat()

    def release(self, key: str) -> None:
        with self._beating:
            if key in self.unreleased:
                self.confirm()
                found = None if self.lost else self.bucket.get(key)
                if (claim := _claim(found)) and claim.heartbeat == self.name:
                    self.bucket.delete(key)
                self.unreleased.discard(key)

    def take_back(self, key: str) -> None:
        with self._beating:
            self.unreleased.discard(key)

    def end(self) -> None:
        self.ended.set()
        with self._beating:
            self.bucket.delete(self.key)

    def _beat(self) -> None:
        if self.lost or self.ended.is_set():
            return None
        started, self._count = time.time(), self._count + 1
        beat = Heartbeat(machine=liveness.process_table(), pid=os.getpid(), count=self._count)
        try:
            self._etag = self.bucket.put(self.key, beat.dump(), over=self._etag)
            self._renewed = started
        except Conflict:
            found = self.bucket.get(self.key)
            if found and not Heartbeat.parse(found.data, self.key).revoked:
                self._etag = found.etag  # An earlier beat arrived, though its answer did not.
                return self._beat()
            self.lost = WorkRemains(
                f"Another process took over the work in s3://{self.bucket.name}/{self.folder} "
                "while this one was cut off. Finished work is kept; let the other one finish."
            )
            for each in list(self.held.values()):
                if each.on_lost:
                    each.on_lost(self.lost)

    def _keep_beating(self) -> None:
        while not self.ended.wait(LEASE_SECONDS / _BEATS_PER_LEASE):
            with contextlib.suppress(Refused):
                with self._beating:
                    self._beat()
                for key in list(self.unreleased):
                    self.release(key)


_holders: list[Holder] = []
_changed = threading.Condition()


@contextlib.contextmanager
def holding(bucket: Bucket, folder: str, key: str, terms: Terms) -> Iterator[None]:
    """Hold the lock `key` in `folder`. See `File.lock`."""
    refusal = terms.refusal

    def is_free() -> bool:
        return not any(each.bucket is bucket and key in each.held for each in _holders)

    with _changed:
        if not _changed.wait_for(is_free, 0 if refusal else None):
            raise Refused(f"{refusal} Wait for it, or stop it.")
        ours = (h for h in _holders if (h.bucket, h.folder) == (bucket, folder) and not h.lost)
        if not (holder := next(ours, None)):
            _holders.append(holder := Holder(bucket, folder))
        holder.held[key] = terms
    is_taken = False
    try:
        holder.take_back(key)
        while not bucket.patiently(lambda: _take(holder, key, terms)):
            faults.sleep(_POLL_SECONDS)
        with _changed:
            bucket.locks_held += (is_taken := True)
        yield
    finally:
        # Ctrl-C must not wait for the storage. A lock that stays behind runs out.
        holder.unreleased.add(key)
        with contextlib.suppress(Away, Denied):
            if not bucket.is_away:
                holder.release(key)
        with _changed:
            bucket.locks_held -= is_taken
            del holder.held[key]
            if is_last := not holder.held:
                _holders.remove(holder)
                holder.ended.set()
            _changed.notify_all()
        with contextlib.suppress(Away, Denied):
            if is_last and not bucket.is_away:
                holder.end()


def lost_lock(bucket: Bucket, key: str) -> WorkRemains | None:
    """Why this process may no longer replace or remove the key, if it may not."""
    for holder in list(_holders):
        guarded = tuple(each.guarded for each in list(holder.held.values()))
        if holder.bucket is bucket and key.startswith(guarded):
            holder.confirm()
            if holder.lost:
                return holder.lost
    return None


def is_held(bucket: Bucket, key: str) -> bool:
    """Whether the lock's holder has shown a sign of life within a lease."""
    heartbeat = _heartbeat_key(key, bucket.get(key))
    found = bucket.get(heartbeat) if heartbeat else None
    return bool(found and found.age < LEASE_SECONDS and not _has_ended(found))


def _take(holder: Holder, key: str, terms: Terms) -> bool:
    bucket, refusal = holder.bucket, terms.refusal
    holder.confirm()
    if holder.lost:
        raise holder.lost
    found = bucket.get(key)
    if (theirs := _heartbeat_key(key, found)) == holder.key:
        return True

    def is_as_found() -> bool:
        now = bucket.get(key)
        return bool(now and found and now.etag == found.etag)

    if theirs and not _revoke_if_silent(bucket, theirs, terms.lease, is_as_found):
        if refusal and is_as_found() and is_held(bucket, key):
            raise Refused(f"{refusal} Wait for it, or stop it.")
        return False
    depth = key.removeprefix(holder.folder).strip("/").count("/")
    try:
        claim = Claim(heartbeat=holder.name, folder_depth=depth).dump()
        bucket.put(key, claim, new=True, over=found.etag if found else None)
    except Conflict:
        return False
    return True


def _revoke_if_silent(
    bucket: Bucket, key: str, lease: float, is_locked: Callable[[], bool]
) -> bool:
    """Watch a heartbeat until it moves or the lock does (False), or its holder is gone (True).

    An outage raises, and so the watch starts again: nobody could beat meanwhile.
    """
    if not (first := bucket.get(key)):
        return True
    deadline, is_told = time.monotonic() + lease, False
    while not _has_ended(first) and time.monotonic() < deadline:
        faults.sleep(min(_POLL_SECONDS, LEASE_SECONDS / 10))
        if not ((beat := bucket.get(key)) and beat.etag == first.etag and is_locked()):
            return False
        if not is_told and (is_told := beat.age > LEASE_SECONDS / 2):
            listener().notice(
                f"Another process has left a lock in s3://{bucket.name}. It is taken over if that "
                f"process stays silent for {lease:g} s."
            )
    revoked = Heartbeat.parse(first.data, key).model_copy(update={"revoked": True})
    try:
        bucket.put(key, revoked.dump(), over=first.etag)
    except Conflict:
        return False
    return True


def _claim(lock: Content | None) -> Claim | None:
    """None also for the empty lock file of a folder that was copied from a disk."""
    try:
        return Claim.parse(lock.data, "A lock") if lock else None
    except Damaged:
        return None


def _heartbeat_key(key: str, lock: Content | None) -> str | None:
    if not (claim := _claim(lock)):
        return None
    return "/".join([*key.split("/")[: -1 - claim.folder_depth], claim.heartbeat])


def _has_ended(found: Content) -> bool:
    """Whether the holder is known to be gone, with no need to watch it."""
    beat = Heartbeat.parse(found.data, "A heartbeat")
    return beat.revoked or liveness.has_died(beat.machine, beat.pid)
