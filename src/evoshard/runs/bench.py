"""The machinery that trials run on, in a benchmark and in a study alike."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence

from evoshard.errors import EvoshardError, Refused, counted, listing
from evoshard.runs.config import BenchConfig, Conditions
from evoshard.runs.image_store import ImageStore
from evoshard.runs.images import Images
from evoshard.runs.outages import Outages
from evoshard.runs.pool import Item, Pool
from evoshard.runs.progress import listener
from evoshard.sandboxes.base import Kind, Provider, Spec
from evoshard.scoring.cache import VerdictCache
from evoshard.scoring.scorer import Scorer
from evoshard.suites.base import Instance, Suite


class Bench:
    """Sandboxes, a scorer and workers for some instances of a suite."""

    def __init__(self, config: BenchConfig, suite: Suite, instances: Sequence[Instance]) -> None:
        """Raises Refused if the instances cannot be scored here."""
        imaged = any(each.image for each in instances)
        kind: Kind = config.sandbox or ("docker" if imaged else "local")
        self.notices = list(suite.notices)
        """What the user should know before the work starts."""
        if kind == "local" and not config.sandbox and suite.name != "demo":
            self.notices.append(
                "No task names an image, so they run on this machine, with no isolation."
            )
        self.config, self.suite = config.model_copy(update={"sandbox": kind}), suite
        _check(self.config, kind, suite, instances)
        self.sandboxes = _provider(kind)
        if not config.scheduler:  # Else the cluster's workers check their own machines.
            self.sandboxes.check()
        cache = VerdictCache()
        cache.check()
        self.scorer = Scorer(
            self.sandboxes, cache, config.timeout, config.cache, not config.rescore_timeouts
        )
        self.pool = Pool(config.workers)
        self.outages = Outages(self.sandboxes)
        self._halted: EvoshardError | None = None
        self._told: set[str] = set()
        self._lock = threading.Lock()
        self.images = self._images() if kind == "docker" and not config.scheduler else None
        """None if no container runs on this machine's engine."""

    @property
    def halted(self) -> EvoshardError | None:
        """Why no more rollouts may start. Those in hand finish, and are scored if they can be."""
        return self._halted or self.outages.ended

    @halted.setter
    def halted(self, reason: EvoshardError | None) -> None:
        self._halted = reason

    def each(
        self,
        job: Callable[[Item], object],
        items: Sequence[Item],
        image_for: Callable[[Item], str | None],
    ) -> None:
        """Have the workers do the job on each item, once the image that it needs is here."""
        if self.images:
            self.images.each(self.pool, job, [(item, image_for(item)) for item in items])
        else:
            self.pool.each(job, items)
        self.outages.settle()

    @property
    def conditions(self) -> Conditions:
        return Conditions(**self.config.model_dump(include=set(Conditions.model_fields)))

    def image_of(self, instance: Instance) -> str:
        return instance.image or self.config.image

    def spec(self, instance: Instance, owner: str) -> Spec:
        return Spec(
            image=self.image_of(instance),
            workdir=instance.workdir,
            owner=owner,
            network=self.config.network,
            cpus=self.config.cpus,
            memory_bytes=self.config.memory,
            capabilities=instance.capabilities,
            shm_bytes=instance.shm_bytes,
        )

    def notice(self, message: str) -> None:
        """Tell the user once, however many trials meet the same thing."""
        with self._lock:
            if message in self._told:
                return
            self._told.add(message)
        listener().notice(message)

    def stop(self) -> None:
        """End all work at once, and remove its sandboxes."""
        self.pool.stop()
        self.sandboxes.stop()
        if self.images:
            self.images.sweep()

    def _images(self) -> Images:
        from evoshard.sandboxes.docker import DockerProvider

        assert isinstance(self.sandboxes, DockerProvider)
        store = ImageStore(self.sandboxes.images, self.config.disk_budget, self.notice)
        return Images(store, self.config, self.outages, self.sandboxes.stopped, lambda: self.halted)


def _provider(kind: Kind) -> Provider:
    if kind == "docker":
        from evoshard.sandboxes.docker import DockerProvider

        return DockerProvider()
    from evoshard.sandboxes.local import LocalProvider

    return LocalProvider()


def _check(config: BenchConfig, kind: Kind, suite: Suite, instances: Sequence[Instance]) -> None:
    blocked = defaultdict(list)
    for instance in instances:
        if obstacle := instance.obstacle(kind):
            blocked[obstacle].append(instance.id)
    problems = [
        f"{suite.name}: {counted(len(ids), 'task')} cannot be scored ({listing(ids, 3)}): {why}"
        for why, ids in blocked.items()
    ]
    if kind == "local":
        problems += [
            f"--{'no-' * (name == 'network')}{name.replace('_', '-')} is for containers, and this "
            "run is local. Leave it out, or use --sandbox docker."
            for name in ("cpus", "memory", "network", "image", "disk_budget")
            if getattr(config, name) != BenchConfig.model_fields[name].default
        ]
    if problems:
        raise Refused(*problems)
