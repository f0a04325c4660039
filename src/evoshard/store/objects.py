"""A File in a bucket, where there is no rename, no append and no lock."""

import contextlib
import errno
import functools
import io
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from evoshard.errors import Refused, WorkRemains
from evoshard.faults import Result
from evoshard.files import atomic
from evoshard.files.stored import Stored, digest, home
from evoshard.files.urls import Url
from evoshard.store import leases
from evoshard.store.backlog import Backlog
from evoshard.store.bucket import Bucket, Conflict, Listed, bucket_named
from evoshard.store.files import File
from evoshard.store.packs import Packs
from evoshard.threads import in_parallel

_DRAFT, _DRAFT_LOCK = ".draft.json", ".draft.lock"
_MANIFESTS = ("run.json", "study.json", "plan.json")


class _Upload(Stored):
    """Marks a folder that is being uploaded. It is whole once the last of these is there."""

    names: tuple[str, ...]


class ObjectFile(File):
    __slots__ = ()

    @property
    def path(self) -> Url:
        return Url(self.root, self.name)

    @property
    def key(self) -> str:
        return self.path.key

    def exists(self) -> bool:
        return self.is_file() or self.is_folder()

    def is_file(self) -> bool:
        return self._entry() is not None

    def is_folder(self) -> bool:
        return next(self._inside(), None) is not None

    def size(self) -> int:
        return self._found(self._entry()).size

    def modified(self) -> float:
        return self._found(self._entry()).modified

    def glob(self, pattern: str) -> Iterator[File]:
        first, _, rest = pattern.partition("/")
        if first == "*" and rest and "*" not in rest:  # A folder of runs may hold a million keys.
            folders = (each / rest for each in self.glob(first))
            return (each for each in folders if each.is_file())
        names = (name for name, _ in self._inside(deep=bool(rest)))
        if "**" in pattern:
            found = [n for n in names if PurePosixPath(n).match(pattern.replace("**/", ""))]
        else:
            tops = {"/".join(name.split("/")[: pattern.count("/") + 1]) for name in names}
            found = [top for top in tops if PurePosixPath("/", top).match(f"/{pattern}")]
        return (self / name for name in sorted(found))

    def open(self) -> BinaryIO:
        return io.BytesIO(self.read())

    def read(self) -> bytes:
        if (waiting := _backlog(self._bucket).written(self.key)) is not None:
            return waiting
        self._flush(self.key)
        return self._found(self._bucket.patiently(lambda: self._bucket.get(self.key))).data

    @classmethod
    def read_many(cls, files: Sequence[File]) -> Iterator[bytes | None]:
        root = ObjectFile(files[0].root)
        return _packs(root._bucket).read(root._prefix, [each.name for each in files])

    def write(self, data: bytes) -> None:
        bucket = self._bucket
        if self.use == "during_turn":
            _backlog(bucket).write(self.key, data)
            return
        if "/" in self.name:  # What an agent has printed arrives before the rollout that ends it.
            self._flush(self.key.rpartition("/")[0] + "/")
        etag = bucket.patiently(lambda: _put(bucket, self.key, data))
        if self.use == "in_bulk":
            _packs(bucket).note(ObjectFile(self.root)._prefix, self.name, etag, data)

    @contextlib.contextmanager
    def replacing(self) -> Iterator[BinaryIO]:
        with tempfile.TemporaryFile() as spool:
            yield spool
            spool.seek(0)
            self.write(spool.read())

    def append(self, data: bytes) -> None:
        _backlog(self._bucket).append(self.key, data)

    def remove(self) -> None:
        bucket = self._bucket

        def delete(key: str) -> None:
            if lost := leases.lost_lock(bucket, key):
                raise lost
            bucket.delete(key)

        self._flush(self.key)
        keys = [key for key, _ in bucket.list(self.key) if f"{key}/".startswith(self._prefix)]
        for key in keys:
            bucket.patiently(functools.partial(delete, key))

    @contextlib.contextmanager
    def lock(
        self, refusal: str | None = None, on_lost: Callable[[WorkRemains], object] | None = None
    ) -> Iterator[None]:
        root = ObjectFile(self.root)
        terms = leases.Terms(root._prefix, leases.LEASE_SECONDS, refusal, on_lost)
        if self.path.name == "lock":  # It is a trial's, and guards no more than that.
            guarded = self.key.removesuffix("lock")
            terms = terms._replace(guarded=guarded, lease=leases.TRIAL_LEASE_SECONDS)
        with leases.holding(self._bucket, root.key, self.key, terms):
            try:
                yield
            finally:
                _backlog(self._bucket).flush_if_possible(terms.guarded)

    def is_locked(self) -> bool:
        return self._bucket.patiently(lambda: leases.is_held(self._bucket, self.key))

    def is_taken(self) -> bool:
        ours = (_DRAFT_LOCK, f"{leases.HEARTBEATS}/")
        if not any(not name.startswith(ours) for name, _ in self._inside()):
            return self.is_file()
        draft = (self / _DRAFT).find(_Upload)
        return not draft or (self / draft.names[-1]).is_file()

    @contextlib.contextmanager
    def creating(self) -> Iterator[Path]:
        if self.is_taken():
            raise atomic.FolderTaken(self.path)
        folder = ObjectFile(self.path)
        with tempfile.TemporaryDirectory(prefix="evoshard-") as scratch:
            yield (draft := Path(scratch))
            files = (str(each.relative_to(draft)) for each in draft.rglob("*") if each.is_file())
            names = sorted(files, key=lambda name: (name in _MANIFESTS, name))
            if not names:
                return

            def upload(name: str) -> None:
                (folder / name).write((draft / name).read_bytes())

            with (folder / _DRAFT_LOCK).lock():
                if self.is_taken():
                    raise atomic.FolderTaken(self.path)
                broken_off = (folder / _DRAFT).find(_Upload)
                for name in set(broken_off.names if broken_off else ()) - set(names):
                    (folder / name).remove()
                (folder / _DRAFT).save(_Upload(names=tuple(names)))
                in_parallel(upload, names[:-1])
                upload(names[-1])
                (folder / _DRAFT).remove()

    def check_writable(self) -> None:
        bucket, key = self._bucket, f"{self._prefix}{leases.HEARTBEATS}/{secrets.token_hex(8)}"
        next(bucket.list(key), None)
        bucket.put(key, b"first")
        ignored = False
        for attempt in (
            functools.partial(bucket.put, key, b"", new=True),
            functools.partial(bucket.put, key, b"", over=f'"{"0" * 32}"'),
        ):
            with contextlib.suppress(Conflict):
                ignored |= bool(attempt())
        bucket.delete(key)
        if ignored:
            raise Refused(
                f"The server of {self} ignores If-None-Match or If-Match on a write, so two "
                "workers could pay for one trial. Upgrade it, or use another."
            )

    def on_disk(self) -> Path:
        entries = {name: entry.etag for name, entry in self._inside() if entry}

        def download(draft: Path) -> None:
            (target := draft / self.path.name).mkdir()
            # A key is any text, and must not lead out of the copy.
            names = [name for name in entries if not {"", ".."} & set(name.split("/"))]
            in_parallel(lambda name: atomic.write(target / name, (self / name).read()), names)

        copy = home() / "downloads" / digest(str(self), entries)[:32]
        return atomic.fill_cache(copy, download) / self.path.name

    @property
    def _bucket(self) -> Bucket:
        return bucket_named(self.path.bucket)

    @property
    def _prefix(self) -> str:
        return self.key and f"{self.key}/"

    def _inside(self, *, deep: bool = True) -> Iterator[tuple[str, Listed | None]]:
        self._flush(prefix := self._prefix)
        return ((k.removeprefix(prefix), v) for k, v in self._bucket.list(prefix, deep=deep))

    def _entry(self) -> Listed | None:
        self._flush(key := self.key)
        found = self._bucket.list(key, deep=False) if key else ()
        return next((entry for name, entry in found if name == key and entry), None)

    def _flush(self, prefix: str) -> None:
        self._bucket.patiently(lambda: _backlog(self._bucket).flush(prefix))

    def _found(self, answer: Result | None) -> Result:
        if answer is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return answer


def _put(bucket: Bucket, key: str, data: bytes) -> str:
    lost = leases.lost_lock(bucket, key)
    try:
        return bucket.put(key, data, new=bool(lost))
    except Conflict:
        assert lost
        raise lost from None


@functools.cache
def _backlog(bucket: Bucket) -> Backlog:
    return Backlog(bucket, functools.partial(_put, bucket))


@functools.cache
def _packs(bucket: Bucket) -> Packs:
    return Packs(bucket)
