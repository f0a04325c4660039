"""Pulls and builds images ahead of the workers, so that no worker's slot is spent on waiting."""

import contextlib
import functools
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from evoshard.errors import Fault, Stopped, TransientFault, WorkRemains
from evoshard.faults import POLL_SECONDS, RetryPolicy
from evoshard.files.stored import home
from evoshard.progress import logger
from evoshard.sandboxes.image_store import ImageStore
from evoshard.threads import in_background

Item = TypeVar("Item")

_PULLS_AT_ONCE = 3
# So many images in a row that cannot be had point at the registry, and not at the tasks.
_MOST_FAILURES = 5


@dataclass(eq=False)
class _Feed:
    """The images that one list of trials is waiting for."""

    missing: list[str]
    arrived: deque[str] = field(default_factory=deque)


class Prefetcher:
    def __init__(self, store: ImageStore, workers: int, policy: RetryPolicy) -> None:
        self._store, self._workers, self._policy = store, workers, policy
        self._feeds: list[_Feed] = []
        self._pulling: set[str] = set()
        self._pullers = self._failures_in_a_row = 0
        self._failed: dict[str, str] = {}
        self._changed = threading.Condition()

    def each(
        self,
        in_parallel: Callable[[Callable[[Any], object], Iterator[Any]], None],
        job: Callable[[Item], object],
        needs: Sequence[tuple[Item, str | None]],
    ) -> None:
        """Do the job on the items whose image is here, then on the others as theirs arrive."""
        left = Counter(image for _, image in needs if image)
        held = set(left)

        def work(need: tuple[Item, str | None]) -> None:
            item, image = need
            job(item)
            if image:
                with self._changed:
                    left[image] -= 1
                    done = set() if left[image] else held & {image}
                    held.difference_update(done)
                self._store.release(done)

        self._store.want(held)
        feed = _Feed([])
        try:
            with self._changed:
                self._feeds.append(feed)
            in_parallel(work, self._supply(feed, needs, list(left)))
        finally:
            with self._changed:
                self._feeds.remove(feed)
                rest = held.copy()
                held.clear()
            self._store.release(rest)

    @contextlib.contextmanager
    def keeping(self, image: str | None) -> Iterator[None]:
        """Meanwhile no disk budget, in any process, has the image removed."""
        names = [image] if image else []
        self._store.want(names)
        try:
            yield
        finally:
            self._store.release(names)

    def require(self, image: str) -> None:
        """Raise Fault if the pull ahead failed. If there was none, pull now."""
        if image in self._failed:
            raise Fault(self._failed[image])
        # Room that queued trials hold would never come free while we wait in their slot.
        while not self._store.obtain(image, overdraw=bool(self._feeds)):
            self._policy.stop.sleep(POLL_SECONDS)

    def sweep(self) -> None:
        """Under a disk budget, remove the images that the run has used."""
        with contextlib.suppress(Fault, OSError):
            self._store.sweep()

    def _supply(
        self, feed: _Feed, needs: Sequence[tuple[Item, str | None]], images: list[str]
    ) -> Iterator[tuple[Item, str | None]]:
        missing = dict.fromkeys(image for image in images if not self._is_here(image))
        with self._changed:
            for image in images:
                self._failed.pop(image, None)
            feed.missing += missing
            while missing and self._pullers < _PULLS_AT_ONCE:
                self._pullers += 1
                in_background(self._pull_ahead)
            self._changed.notify_all()
        waiting = defaultdict(list)
        for item, needed in needs:
            if needed in missing:
                waiting[needed].append((item, needed))
            else:
                yield item, needed
        while waiting:
            yield from waiting.pop(self._next_arrival(feed))

    def _is_here(self, image: str) -> bool:
        try:
            return self._store.has(image)
        except Fault:  # A puller will look again, and wait for the engine.
            return False

    def _next_arrival(self, feed: _Feed) -> str:
        """Once the run is over, the trials go through without their images, and say so."""
        with self._changed:
            while not feed.arrived and not self._is_over():
                self._changed.wait(POLL_SECONDS)
            self._changed.notify_all()
            return feed.arrived.popleft() if feed.arrived else feed.missing.pop(0)

    def _pull_ahead(self) -> None:
        while image := self._next_to_pull():
            settled = True
            try:
                settled = self._pull(image)
            except (Stopped, WorkRemains):
                pass
            except Exception as error:  # Its trials record it.
                if error is not self._policy.stop.reason:
                    self._failed[image] = str(error)
            with self._changed:
                self._pulling.discard(image)
                for feed in self._feeds:
                    if settled and image in feed.missing:
                        feed.missing.remove(image)
                        feed.arrived.append(image)
                self._changed.notify_all()
            if not settled:
                self._policy.stop.wait(POLL_SECONDS)

    def _next_to_pull(self) -> str | None:
        with self._changed:
            while any(feed.missing for feed in self._feeds) and not self._is_over():
                if image := self._choose():
                    self._pulling.add(image)
                    return image
                self._changed.wait(POLL_SECONDS)
            self._pullers -= 1
            return None

    def _choose(self) -> str | None:
        """Keep an image ready for each worker, and feed the shard that has the fewest."""
        ahead = self._pulling.union(*(feed.arrived for feed in self._feeds))
        if len(ahead) >= max(self._workers, 2):
            return None
        feeds = sorted(
            self._feeds,
            key=lambda feed: len(feed.arrived) + len(self._pulling.intersection(feed.missing)),
        )
        choices = [image for feed in feeds for image in feed.missing if image not in self._pulling]
        # What another process has pulled holds room for our sake, so it goes first.
        pulled = self._store.pulled()
        return min(choices, key=lambda image: image not in pulled, default=None)

    def _pull(self, image: str) -> bool:
        """Returns False if there is no room for it yet."""
        logger.debug("Pulling or building %s", image)
        pull = functools.partial(self._store.obtain, image)
        try:
            here = self._policy.persist(pull, f"the pull of {image}", home())
        except TransientFault as fault:
            self._count_failure(fault)
            raise
        if here:
            self._failures_in_a_row = 0
        return here

    def _count_failure(self, fault: Fault) -> None:
        with self._changed:
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= _MOST_FAILURES:
                raise self._policy.stop.halt(
                    f"{_MOST_FAILURES} images in a row could not be pulled, so the run stopped. "
                    f"Resume when the registry serves them again. {fault}"
                )

    def _is_over(self) -> bool:
        return self._policy.stop.is_set() or bool(self._policy.stop.reason)
