"""The sandboxes of a Docker engine."""

import contextlib
import dataclasses
import functools
import shutil
from collections.abc import Callable

import docker
from docker.errors import DockerException, NotFound

from evoshard.errors import Refused
from evoshard.faults import RetryPolicy
from evoshard.sandboxes.base import Provider, Sandbox, SandboxSpec
from evoshard.sandboxes.container import LABEL, DockerSandbox
from evoshard.sandboxes.engine import ENGINE_ERRORS, asking_engine
from evoshard.sandboxes.image_store import ImageStore
from evoshard.sandboxes.images import EngineImages
from evoshard.sandboxes.local import LocalSandbox
from evoshard.sandboxes.machine import DockerMachine
from evoshard.sandboxes.prefetch import Prefetcher

_API_SECONDS = 300
_PING_SECONDS = 10


class DockerProvider(Provider):
    def __init__(self, policy: RetryPolicy | None = None) -> None:
        super().__init__(DockerSandbox, policy or RetryPolicy())
        self.policy.engine_answers = self.answers
        self._unremoved: set[str] = set()

    @functools.cached_property
    def api(self) -> docker.APIClient:
        return docker.from_env(timeout=_API_SECONDS, max_pool_size=256).api

    @functools.cached_property
    def images(self) -> EngineImages:
        return EngineImages(self.api, self.policy.stop, self.recipes)

    def check(self) -> None:
        try:
            self.api.ping()
        except ENGINE_ERRORS as error:
            raise Refused(
                f"No Docker engine answers ({error}). Start Docker, or point DOCKER_HOST at an "
                "engine. Tasks with a repository folder can also run with --sandbox local."
            ) from None
        if not shutil.which("docker") and not all(map(self.current_digest, self.recipes)):
            raise Refused(
                "The tasks have environments to build, which takes the docker command. "
                "Install it, and put it on the PATH."
            )

    def prefetcher(
        self, workers: int, disk_budget: int | None, notice: Callable[[str], None]
    ) -> Prefetcher:
        return Prefetcher(ImageStore(self.images, disk_budget, notice), workers, self.policy)

    def answers(self) -> bool:
        try:
            with contextlib.closing(docker.from_env(timeout=_PING_SECONDS)) as client:
                return bool(client.ping())
        except ENGINE_ERRORS:
            return False

    def tidy(self) -> bool:
        if self._unremoved and self.answers():
            for container in list(self._unremoved):
                self.remove(container)
        return not self._unremoved

    def remove(self, container: str) -> None:
        try:
            with contextlib.suppress(NotFound):
                self.api.remove_container(container, force=True, v=True)
            self._unremoved.discard(container)
        except ENGINE_ERRORS:
            self._unremoved.add(container)

    def current_digest(self, image: str) -> str | None:
        # A process that only hands trials to a cluster may have no engine.
        with contextlib.suppress(DockerException):
            found = self.images.inspect(image)
            return found.digest if found else None
        return None

    def digest(self, image: str) -> str:
        return self.images.pinned(image).digest

    def remove_leaked(self, owner: str) -> None:
        LocalSandbox.remove_leaked(owner)  # An agent on the host works in a local copy.
        with asking_engine("list containers"):
            for container in self.api.containers(all=True, filters={"label": f"{LABEL}={owner}"}):
                self.remove(container["Id"])

    def _create(self, spec: SandboxSpec) -> Sandbox:
        self.tidy()
        if spec.setup and spec.cpus:  # Docker refuses a limit that the machine cannot reach.
            with asking_engine("describe itself"):
                spec = dataclasses.replace(spec, cpus=min(spec.cpus, self._cpus))
        return (DockerMachine if spec.setup else DockerSandbox)(spec, self)

    @functools.cached_property
    def _cpus(self) -> int:
        return int(self.api.info()["NCPU"])
