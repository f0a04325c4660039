"""The sandboxes of a Docker engine."""

import contextlib
import dataclasses
import functools

import docker
from docker.errors import DockerException, NotFound

from evoshard.errors import Refused
from evoshard.sandboxes import local
from evoshard.sandboxes.base import Provider, Sandbox, Spec
from evoshard.sandboxes.container import LABEL, DockerSandbox
from evoshard.sandboxes.docker_machine import DockerMachine
from evoshard.sandboxes.engine import ENGINE_ERRORS, asking_engine
from evoshard.sandboxes.images import EngineImages

_API_SECONDS = 300
_PING_SECONDS = 10


class DockerProvider(Provider):
    kind = "docker"

    def __init__(self) -> None:
        super().__init__()
        self._unremoved: set[str] = set()

    @functools.cached_property
    def _api(self) -> docker.APIClient:
        return docker.from_env(timeout=_API_SECONDS, max_pool_size=256).api

    @functools.cached_property
    def images(self) -> EngineImages:
        return EngineImages(self._api, self.stopped, self.recipes)

    def check(self) -> None:
        try:
            self._api.ping()
        except ENGINE_ERRORS as error:
            raise Refused(
                f"No Docker engine answers ({error}). Start Docker, or point DOCKER_HOST at an "
                "engine. Tasks with a repository folder can also run with --sandbox local."
            ) from None

    def answers(self) -> bool:
        try:
            with contextlib.closing(docker.from_env(timeout=_PING_SECONDS)) as client:
                return bool(client.ping())
        except ENGINE_ERRORS:
            return False

    def tidy(self) -> bool:
        if self._unremoved and self.answers():
            for container in list(self._unremoved):
                self._remove(container)
        return not self._unremoved

    def _remove(self, container: str) -> None:
        try:
            with contextlib.suppress(NotFound):
                self._api.remove_container(container, force=True, v=True)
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
        local.remove_leaked(owner)  # An agent on the host works in a local copy.
        with asking_engine("list containers"):
            for container in self._api.containers(all=True, filters={"label": f"{LABEL}={owner}"}):
                self._remove(container["Id"])

    def _create(self, spec: Spec) -> Sandbox:
        self.tidy()
        if spec.setup and spec.cpus:  # Docker refuses a limit that the machine cannot reach.
            with asking_engine("describe itself"):
                spec = dataclasses.replace(spec, cpus=min(spec.cpus, self._cpus))
        kind = DockerMachine if spec.setup else DockerSandbox
        image_id = self.images.pinned(spec.image).id
        return kind(self._api, image_id, spec, self._remove, self.await_engine)

    @functools.cached_property
    def _cpus(self) -> int:
        return int(self._api.info()["NCPU"])
