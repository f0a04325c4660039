"""The images that evoshard has pulled to an engine, and which processes need them."""

import contextlib
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from filelock import FileLock, Timeout

from evoshard.faults import full_disk
from evoshard.files.stored import Stored, digest, home

if TYPE_CHECKING:
    from evoshard.sandboxes.images import EngineImages


class _Pulled(NamedTuple):
    id: str
    size: int


class _Ledger(Stored):
    images: dict[str, _Pulled] = {}  # noqa: RUF012
    """By name, the oldest first. Nothing else is ever removed."""


class _Claims(Stored):
    """One process's. They hold as long as it holds the lock beside them."""

    wanted: tuple[str, ...]
    pulling: tuple[str, ...]


class ImageStore:
    """Shared, through files, by all processes with the same engine and EVOSHARD_HOME."""

    def __init__(
        self, engine: "EngineImages", budget: int | None, notice: Callable[[str], None]
    ) -> None:
        self._engine, self._budget, self._notice = engine, budget, notice
        self._root = home() / "images-1" / digest(engine.engine_id())[:16]
        self._claims_path = self._root / "claims" / f"{secrets.token_hex(8)}.json"
        self._alive = FileLock(self._claims_path.with_suffix(".lock"), thread_local=False)
        self._wanted: Counter[str] = Counter()
        self._ever_wanted: set[str] = set()
        self._pulling: set[str] = set()
        self._largest = 0
        self._lock = threading.Lock()

    def want(self, names: Iterable[str]) -> None:
        """Keep all processes from removing these images, until each is released as often."""
        self._count(Counter(names))

    def release(self, names: Iterable[str]) -> None:
        self._count(Counter(dict.fromkeys(names, -1)))

    def has(self, name: str) -> bool:
        return self._engine.find(name) is not None

    def pulled(self) -> dict[str, _Pulled]:
        return dict((_Ledger.load_if_whole(self._root / "pulled.json") or _Ledger()).images)

    def obtain(self, name: str, *, overdraw: bool = False) -> bool:
        """Pull the image unless it is here. Returns False if the budget has no room for it yet."""
        if self.has(name):
            return True
        with FileLock(self._root / "pulls" / f"{digest(name)[:32]}.lock"):
            if self.has(name):
                return True
            try:
                with self._locked():
                    if not self._make_room(name) and not overdraw:
                        return False
                    self._pulling.add(name)
                    self._publish()
                self._pull(name)
            finally:
                if name in self._pulling:
                    with self._locked():
                        self._pulling.discard(name)
                        self._publish()
        return True

    def sweep(self) -> None:
        """Under a budget, remove what this process has used and no other needs."""
        if not self._budget or self._wanted:
            return
        with self._locked():
            ledger, wanted = self.pulled(), self._demand()[0]
            for name in [name for name in ledger if name not in wanted]:
                if name in self._ever_wanted or _total(ledger) > self._budget:
                    self._remove(name, ledger)

    def _pull(self, name: str) -> None:
        # The user may have this very image under another name, or under none.
        theirs = self._engine.ids() - {each.id for each in self.pulled().values()}
        image = self._engine.pull(name)
        if image.id in theirs:
            return
        with self._locked():
            self._save(self.pulled() | {name: _Pulled(image.id, image.size)})
        self._largest = max(self._largest, image.size)
        if self._budget and image.size > self._budget:
            self._notice("An image is larger than the whole --disk-budget, which so cannot hold.")

    def _make_room(self, name: str) -> bool:
        """An image's size is not known before its pull, so it counts as the largest so far."""
        ledger = self.pulled()
        if ledger.pop(name, None):  # Someone else has removed it.
            self._save(ledger)
        if not (budget := self._budget):
            return True
        wanted, pulling = self._demand()

        def fits() -> bool:
            largest = max([self._largest, *(each.size for each in ledger.values())]) or budget
            return _total(ledger) + (pulling + 1) * largest <= budget

        for spare in [each for each in ledger if each not in wanted]:
            if not fits():
                self._remove(spare, ledger)
        # If no one is using any room, waiting would bring none.
        return fits() or (not pulling and wanted.isdisjoint(ledger))

    def _remove(self, name: str, ledger: dict[str, _Pulled]) -> None:
        if self._engine.remove(name, ledger[name].id):
            del ledger[name]
            self._save(ledger)

    def _save(self, ledger: dict[str, _Pulled]) -> None:
        _Ledger(images=ledger).save(self._root / "pulled.json")

    def _demand(self) -> tuple[set[str], int]:
        """The images that any living process wants, and the number of pulls under way."""
        wanted, pulling = set(self._wanted), len(self._pulling)
        for path in self._claims_path.parent.glob("*.json"):
            if path == self._claims_path:
                continue
            try:
                with FileLock(path.with_suffix(".lock"), blocking=False):
                    path.unlink()
                path.with_suffix(".lock").unlink(missing_ok=True)
            except Timeout:
                if claims := _Claims.load_if_whole(path):
                    wanted.update(claims.wanted)
                    pulling += len(claims.pulling)
        return wanted, pulling

    def _count(self, changes: Counter[str]) -> None:
        with self._lock:
            before = len(self._wanted)
            self._wanted += changes
            self._ever_wanted.update(changes)
            if len(self._wanted) == before:
                return
        try:
            with self._locked():
                self._publish()
        except OSError as error:
            # The steps will meet the full disk too. At worst an image is pulled again.
            if not full_disk(error):
                raise

    def _publish(self) -> None:
        if self._wanted or self._pulling:
            if not self._alive.is_locked:
                self._alive.acquire()
            claims = _Claims(wanted=tuple(self._wanted), pulling=tuple(sorted(self._pulling)))
            claims.save(self._claims_path)
        else:
            self._claims_path.unlink(missing_ok=True)
            self._alive.release()
            self._claims_path.with_suffix(".lock").unlink(missing_ok=True)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock, FileLock(self._root / "lock"):
            yield


def _total(ledger: dict[str, _Pulled]) -> int:
    """Two names of one image take its room once."""
    return sum(dict(ledger.values()).values())
