"""A sandbox whose whole state is the result."""

from abc import abstractmethod
from contextlib import AbstractContextManager

from evoshard.sandboxes.base import Sandbox


class Machine(Sandbox):
    """It runs as its image says, with that entry point, user and work folder.

    What a command starts in the background lives on, even if the command runs out of time.
    Chores are run as root.
    """

    online: bool

    @abstractmethod
    def acting_as(self, user: str, *, workdir: str | None = None) -> AbstractContextManager[None]:
        """Meanwhile commands run as this user, or if that is empty as the image's."""

    @abstractmethod
    def upload(self, archive: bytes, folder: str) -> None:
        """Unpack a tar archive into a folder that exists."""

    @abstractmethod
    def connect(self, online: bool) -> None:
        """Give or take the network, unless its Spec has none."""

    @abstractmethod
    def is_still(self) -> bool:
        """Whether nothing runs in it. If so, `insist` may restart it from now on."""
