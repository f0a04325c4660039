"""The machinery that trials run on, in a benchmark and in a study alike."""

import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal, get_args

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
from evoshard.suites.in_place import InPlace

Limit = Literal["timeout", "agent_timeout"]
_DEFAULTS = {name: field.default for name, field in BenchConfig.model_fields.items()}


class Bench:
    """Sandboxes, a scorer and workers for some instances of a suite."""

    def __init__(self, config: BenchConfig, suite: Suite, instances: Sequence[Instance]) -> None:
        """Raises Refused if the instances cannot be scored here."""
        imaged = any(each.image or each.in_place for each in instances)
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
        for each in suite.instances.values():
            if isinstance(each, InPlace) and each.recipe:
                self.sandboxes.recipes[each.recipe.image] = each.recipe
        in_place = [each for each in instances if isinstance(each, InPlace)]
        self.notices += _remarks(self.config, in_place)
        if not config.scheduler:  # Else the cluster's workers check their own machines.
            self.sandboxes.check()
            self._check_builder(in_place)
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
        spec = Spec(
            image=self.image_of(instance),
            workdir=instance.workdir,
            owner=owner,
            network=self.config.network,
            cpus=self.config.cpus,
            memory_bytes=self.config.memory,
            capabilities=instance.capabilities,
            shm_bytes=instance.shm_bytes,
        )
        return instance.fit(spec) if isinstance(instance, InPlace) else spec

    def limit(self, setting: Limit, instance: Instance) -> float:
        """In seconds. An instance's own limit holds, and a setting that was changed caps it."""
        given: float = getattr(self.config, setting)
        if not isinstance(instance, InPlace) or not (own := _own_limit(setting, instance)):
            return given
        return own if given == _DEFAULTS[setting] else min(own, given)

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

    def _check_builder(self, instances: Sequence[InPlace]) -> None:
        if shutil.which("docker"):
            return
        images = {each.recipe.image for each in instances if each.recipe}
        if not all(map(self.sandboxes.current_digest, images)):
            raise Refused(
                f"{self.suite.name} has environments to build, which takes the docker command. "
                "Install it, and put it on the PATH."
            )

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


def _own_limit(setting: Limit, instance: InPlace) -> float | None:
    return instance.test_timeout if setting == "timeout" else instance.agent_timeout


def _remarks(config: BenchConfig, instances: Sequence[InPlace]) -> list[str]:
    holders = defaultdict(list)
    for instance in instances:
        remarks = list(instance.remarks)
        for setting in get_args(Limit):
            flag, given = f"--{setting.replace('_', '-')}", getattr(config, setting)
            own = _own_limit(setting, instance)
            if given == _DEFAULTS[setting] and own and own > given:
                remarks.append(f"its own limit holds, which is above the default {flag}.")
            elif given != _DEFAULTS[setting] and own and own < given:
                remarks.append(f"its own limit holds, which is below this {flag}.")
        if config.rescore_timeouts:
            remarks.append("a timeout cannot be scored again, since its container is gone.")
        for remark in remarks:
            holders[remark].append(instance.id)
    return [f"{listing(ids, 3)}: {remark}" for remark, ids in holders.items()]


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
            if getattr(config, name) != _DEFAULTS[name]
        ]
    if problems:
        raise Refused(*problems)
