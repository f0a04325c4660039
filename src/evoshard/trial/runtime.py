"""What the trials of one run or study share in a process: the suite, sandboxes and workers."""

import contextlib
import contextvars
import functools
import importlib.metadata
import secrets
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

from evoshard import plugins
from evoshard.agents.base import Agent
from evoshard.agents.load import load_agent
from evoshard.bugs import logging_bugs
from evoshard.errors import Fault, Refused, Stopped, WorkRemains, listing
from evoshard.faults import RetryPolicy, StopToken
from evoshard.files.stored import digest
from evoshard.progress import listener
from evoshard.sandboxes.base import Sandbox, SandboxSpec
from evoshard.scoring.bytecode import LayerStore, room_for_layers
from evoshard.scoring.scorer import Scorer, VerdictCache, harness_version
from evoshard.store.files import File
from evoshard.store.layout import Store
from evoshard.suites.base import Instance, Suite
from evoshard.suites.load import is_path, load_suite
from evoshard.trial import checks
from evoshard.trial.config import (
    OWN_LIMITS,
    Conditions,
    Limit,
    RuntimeConfig,
    TrialConfig,
    TrialSettings,
)
from evoshard.trial.inputs import Inputs
from evoshard.trial.records import Trial
from evoshard.trial.streak import Streak

Item = TypeVar("Item")

_runtimes: "dict[str, Runtime | None]" = {}
"""This process's, by id. None once closed, so that a late trial does not build it again."""
_registering = threading.Lock()


class Runtime:
    """Made once for a start of a run or a study, and once more in each Dask worker."""

    def __init__(
        self,
        settings: TrialSettings,
        suite: Suite,
        instances: Sequence[Instance],
        folder: Path,
        max_cost: float | None = None,
    ) -> None:
        """Raises Refused if the instances cannot be run here."""
        self.notices = list(suite.notices)
        """What the user should know before the work starts."""
        name = settings.sandbox or ("docker" if any(each.image for each in instances) else "local")
        if name == "local" and not settings.sandbox and suite.name != "demo":
            self.notices.append(
                "No task names an image, so they run on this machine, with no isolation."
            )
        own = {key: getattr(settings, key) for key in TrialSettings.model_fields}
        # Where no task has a higher limit of its own, giving the default changes nothing.
        own["limits_given"] = tuple(
            limit
            for limit in settings.limits_given
            if any(
                (getattr(i, OWN_LIMITS[limit]) or 0) > own[limit] for i in suite.instances.values()
            )
        )
        self.settings = settings = TrialSettings(**own | {"sandbox": name})
        self.suite, self.folder, self.max_cost = suite, folder.resolve(), max_cost
        self.spent_usd = 0.0
        self._instances, self._checked_installs = instances, set[str]()
        self.streak: Streak | None = None
        kind: type[Sandbox] = plugins.load_class("sandboxes", name)
        checks.refuse_obstacles(settings, kind, suite, instances)
        self.notices += checks.remarks(settings, suite, instances)

        self.policy = RetryPolicy(settings.retries, settings.retry_delay)
        self.stop = self.policy.stop
        self.pool = Pool(settings.workers, self.stop)
        self.sandboxes = kind.provider(self.policy)
        for each in instances or suite.instances.values():
            if each.recipe:
                self.sandboxes.recipes[each.recipe.image] = each.recipe
        layer_room = room_for_layers(settings.disk_budget) if settings.keep_bytecode else 0
        image_room = settings.disk_budget and settings.disk_budget - layer_room
        self.images = None
        """What pulls images ahead, if any are pulled to this machine."""
        if not settings.scheduler:  # Else the cluster's workers check their own machines.
            self.sandboxes.check()
            self.images = self.sandboxes.prefetcher(settings.workers, image_room, self.notice)
        cache = VerdictCache()
        cache.check()
        layers = LayerStore(layer_room) if layer_room else None
        self.scorer = Scorer(
            suite, self.sandboxes, cache, settings.cache, not settings.rescore_timeouts, layers
        )
        self._agents: dict[str, Agent] = {}
        self._told: set[str] = set()
        self._lock = threading.Lock()

    @classmethod
    def of(cls, config: RuntimeConfig) -> "Runtime":
        """This process's Runtime for the config, which a Dask worker builds at its first call."""
        with _registering:
            if config.id not in _runtimes:
                if not File(config.folder).is_folder():
                    raise Refused(
                        f"it cannot see {config.folder}. Give --out a URL such as "
                        "s3://bucket/run, or share that folder at the same path."
                    )
                tasks = Inputs(config.folder).tasks(config.tasks, config.source)
                suite = load_suite(tasks, config.source.split, resuming=config.source)
                built = cls(config.settings, suite, [], config.folder, config.max_cost)
                for theirs, ours in zip(config.versions, built.config.versions, strict=True):
                    if theirs != ours:
                        raise Refused(
                            f"it has {ours}, and the run has {theirs}. Give both the same."
                        )
                _runtimes[config.id] = built
            if not (runtime := _runtimes[config.id]):
                raise Stopped
            return runtime

    @staticmethod
    def close(runtime_id: str, leaked: Iterable[str] = (), *, keep_images: bool = True) -> None:
        """Cancel its work in this process, and remove its sandboxes and those of these owners."""
        with _registering:
            runtime, _runtimes[runtime_id] = _runtimes.get(runtime_id), None
        if runtime:
            runtime.sandboxes.close()
            runtime._remove_leaked(leaked)
            if runtime.images and not keep_images and not runtime.stop.reason:
                runtime.images.sweep()

    @contextlib.contextmanager
    def working(self, owners: Iterable[str] = ()) -> Iterator[Self]:
        """Trials can run inside. The caller has to hold the locks of these owners' work."""
        _runtimes[self.config.id] = self
        self._remove_leaked(owners)
        is_done = False  # A run that is to be resumed keeps its images.
        try:
            with (
                logging_bugs(Store(self.folder).error_log, "outside any trial"),
                self.stop.in_charge(),
            ):
                yield self
            is_done = True
        finally:
            self.close(self.config.id, keep_images=not is_done)

    @functools.cached_property
    def config(self) -> RuntimeConfig:
        suite = self.suite
        return RuntimeConfig(
            id=secrets.token_hex(8),
            settings=self.settings,
            tasks=str(Path(suite.name).resolve()) if is_path(suite.address) else suite.address,
            source=suite.source,
            folder=self.folder,
            max_cost=self.max_cost,
            versions=(
                f"evoshard {importlib.metadata.version('evoshard')}",
                harness_version(suite),
                f"tasks with the content {suite.source.digest[:10]}",
            ),
        )

    @property
    def conditions(self) -> Conditions:
        return Conditions(**self.settings.model_dump(include=set(Conditions.model_fields)))

    def owner(self, shard: int | None) -> str:
        """The label of the sandboxes of whoever works on this shard, or study, on this machine."""
        part = () if shard is None else (shard,)
        return digest(socket.gethostname(), str(self.folder), *part)[:24]

    def trial_configs(
        self, agent: Agent, folder: Path, trials: Iterable[Trial], shard: int | None = None
    ) -> list[TrialConfig]:
        """One for each trial, stored in `folder`. Raises Refused if the agent cannot run here."""
        try:
            self.check_installs(agent)
        except Refused as refusal:
            self.stop.drain(refusal)
            raise
        identity = agent.full_identity
        key, owner, folder = digest(identity.model_dump()), self.owner(shard), folder.resolve()
        self._agents[key] = agent
        return [
            TrialConfig(self.config, agent.source, key, folder, trial, shard, owner, identity.facts)
            for trial in trials
        ]

    def agent(self, config: TrialConfig) -> Agent:
        """Raises Refused if this process cannot load the same agent."""
        with self._lock:
            if config.agent_digest not in self._agents:
                agent = load_agent(Inputs(self.folder).agent(config.agent), suite=self.suite)
                if agent.definition:
                    agent.check_tasks(self.suite, [])
                if digest(agent.full_identity.model_dump()) != config.agent_digest:
                    raise Refused(_agent_differs(agent, config.agent_facts))
                self._agents[config.agent_digest] = agent
            return self._agents[config.agent_digest]

    def image_of(self, instance: Instance) -> str:
        return instance.image or self.settings.image

    def spec(self, instance: Instance, owner: str) -> SandboxSpec:
        """The sandbox in which the instance is verified."""
        spec = SandboxSpec(
            image=self.image_of(instance),
            workdir=instance.workdir,
            owner=owner,
            network=self.settings.network,
            cpus=self.settings.cpus,
            memory_bytes=self.settings.memory,
        )
        return self.suite.sandbox_spec(instance, spec)

    def limit(self, setting: Limit, instance: Instance) -> float:
        """In seconds. An instance's own limit holds, and a setting that was given caps it."""
        given: float = getattr(self.settings, setting)
        own: float | None = getattr(instance, OWN_LIMITS[setting])
        if not own:
            return given
        return min(own, given) if self.settings.sets(setting) else own

    def count_spending(self, usd: float) -> None:
        with self._lock:
            self.spent_usd += usd

    def stop_at_cap(self) -> WorkRemains | None:
        """Once `--max-cost` is spent, let no more trials start, and return the reason."""
        # Ten calls of $0.10 add up to a hair under a dollar.
        if self.max_cost is None or self.spent_usd < self.max_cost - 1e-9:
            return None
        reason = WorkRemains(
            f"The run has spent its --max-cost of ${self.max_cost:g}, so no more trials start. "
            "To go on, add a higher --max-cost to the command below."
        )
        self.stop.drain(reason)
        return reason

    def notice(self, message: str) -> None:
        """Tell the user once, however many trials meet the same thing."""
        with self._lock:
            if message in self._told:
                return
            self._told.add(message)
        listener().notice(message)

    def check_installs(self, agent: Agent) -> None:
        """Raises Refused, naming the images in which the agent cannot run."""
        for built in agent.builds(self.sandboxes.kind):
            if built.content not in self._checked_installs and not self.settings.scheduler:
                built.check(self.sandboxes, (self.spec(each, "") for each in self._instances))
                self._checked_installs.add(built.content)

    def _remove_leaked(self, owners: Iterable[str]) -> None:
        with contextlib.suppress(Fault):  # If the engine is away, the trials will say so.
            for owner in owners:
                self.sandboxes.remove_leaked(owner)


class Pool:
    """Runs at most `size` jobs at once, whoever brings them.

    An item is taken up only when a worker is free, so a long list costs no memory. The threads
    are daemons, since one that waits out a retry's delay must not hold up Ctrl-C.
    """

    def __init__(self, size: int, stop: StopToken) -> None:
        self._free, self._stop = size, stop
        self._changed = threading.Condition()

    def each(self, job: Callable[[Item], object], items: Iterable[Item]) -> None:
        """Start the job on each item in order, and wait for all. Raises the first job's error."""
        running = 0
        errors: list[BaseException] = []

        def work(item: Item) -> None:
            nonlocal running
            try:
                job(item)
            except BaseException as error:
                errors.append(error)
            with self._changed:
                running -= 1
                self._free += 1
                self._changed.notify_all()

        # Outside the lock, since the next item may be waiting for its image.
        for item in items:
            with self._changed:
                self._wait_for(lambda: self._free > 0)
                if errors:
                    break
                self._free -= 1
                running += 1
            context = contextvars.copy_context()
            threading.Thread(target=context.run, args=(work, item), daemon=True).start()
        with self._changed:
            self._wait_for(lambda: not running)
        if errors:
            raise errors[0]

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        while not self._changed.wait_for(condition, 0.1) and not self._stop.is_set():
            pass
        if self._stop.is_set():
            raise Stopped


def _agent_differs(agent: Agent, wanted: Mapping[str, str] | None) -> str:
    here = agent.full_identity.facts or {}
    names = sorted({name for name, _ in here.items() ^ wanted.items()}) if wanted else []
    return (
        f"its agent's {listing(names, 5) or 'files, variables or versions'} and the run's differ. "
        "Make them equal. Scripts that a command names do not travel: put those under `files`."
    )
