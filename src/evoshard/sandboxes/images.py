"""The images of one Docker engine."""

import contextlib
import threading
from collections.abc import Mapping
from typing import NamedTuple

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.utils import parse_repository_tag

from evoshard.errors import Fault, Stopped, TransientFault
from evoshard.sandboxes.base import Recipe
from evoshard.sandboxes.building import BuildFailed, build
from evoshard.sandboxes.engine import asking_engine

_IN_USE = 409


class Image(NamedTuple):
    id: str
    digest: str
    size: int
    """In bytes, with the layers that it shares with other images."""


class EngineImages:
    """A name keeps the meaning that it first had, so a tag that moves cannot change a run."""

    def __init__(
        self, api: docker.APIClient, stopped: threading.Event, recipes: Mapping[str, Recipe]
    ) -> None:
        self._api, self._stopped, self._recipes = api, stopped, recipes
        self._pinned: dict[str, Image] = {}
        self._failed_builds: dict[str, str] = {}

    def engine_id(self) -> str:
        with asking_engine("describe itself"):
            info = self._api.info()
        return f"{info.get('ID')} {info.get('DockerRootDir')}"

    def pinned(self, name: str) -> Image:
        """What the name stands for, pulled if it has not been seen yet."""
        return self._pinned.get(name) or self.find(name) or self.pull(name)

    def find(self, name: str) -> Image | None:
        """What the name stands for, if the engine has that now."""
        if pinned := self._pinned.get(name):
            if self.inspect(pinned.id):
                return pinned
            if name not in self._recipes:
                return None
            self._pinned.pop(name, None)  # Any build of the same recipe will do.
        found = self.inspect(name)
        return found and self._pinned.setdefault(name, found)

    def inspect(self, name: str) -> Image | None:
        """What the engine has under the name now."""
        with asking_engine(f"inspect the image {name}"):
            try:
                found = self._api.inspect_image(name)
            except NotFound:
                return None
        # No two builds have the same id, and yet their results have to merge.
        if recipe := self._recipes.get(name):
            return Image(found["Id"], f"built:{recipe.digest}", found["Size"])
        # A registry's digest is the same on every machine, but an id depends on the image store.
        repository = parse_repository_tag(name)[0]
        pulled = [each.split("@") for each in sorted(found.get("RepoDigests") or [])]
        digests = [digest for source, digest in pulled if source == repository]
        return Image(found["Id"], digests[0] if digests else found["Id"], found["Size"])

    def ids(self) -> set[str]:
        with asking_engine("list its images"):
            return {str(each) for each in self._api.images(quiet=True, all=True)}

    def pull(self, name: str) -> Image:
        """Or build it, if it has a recipe."""
        if recipe := self._recipes.get(name):
            self._build(name, recipe)
        else:
            self._download(name)
        if not (found := self.inspect(name)):
            raise TransientFault(f"The image {name} was gone right after it was pulled.")
        if self._pinned.setdefault(name, found).id != found.id and not recipe:
            raise Fault(
                f"The image {name} changed in its registry during the run. "
                "Put the old one back, or start again with another --out."
            )
        return found

    def _build(self, name: str, recipe: Recipe) -> None:
        if name not in self._failed_builds:
            try:
                return build(name, recipe, self._stopped)
            except BuildFailed as failure:
                with asking_engine(f"build {recipe.folder}"):  # If it is away, that was the cause.
                    self._api.ping()
                self._failed_builds[name] = str(failure)
        raise BuildFailed(self._failed_builds[name])

    def _download(self, name: str) -> None:
        with asking_engine(f"pull {name}"):
            try:
                events = self._api.pull(name, stream=True, decode=True)
            except NotFound:
                raise Fault(
                    f"The image {name} is not on this machine or in its registry. "
                    "Build it, or log in to the registry."
                ) from None
            with contextlib.closing(events):
                for event in events:
                    if "error" in event:
                        raise DockerException(event["error"])
                    if self._stopped.is_set():
                        raise Stopped

    def remove(self, name: str, image_id: str) -> bool:
        """Drop the name if it still means that image, and the image if it has no other name.

        Returns False if a container holds on to it.
        """
        if (found := self.inspect(name)) and found.id == image_id:
            with asking_engine(f"remove the image {name}"), contextlib.suppress(NotFound):
                try:
                    self._api.remove_image(name, noprune=not name.startswith(Recipe.PREFIX))
                except APIError as error:
                    if error.status_code != _IN_USE:
                        raise
                    return False
        return True
