"""Faults of the machine that touch nothing but the test that makes them."""

import contextlib
import os
import select
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from evoshard.runs.progress import Listener


class Notices(Listener, list):
    def notice(self, message):
        self.append(message)


class EngineProxy:
    """A socket in front of the real engine. While it is down, the engine seems to be."""

    def __init__(self):
        self._engine = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
        if not self._engine.startswith("unix://"):
            pytest.skip("the engine is not on a Unix socket")
        self._folder = tempfile.TemporaryDirectory()  # A socket's path has to be short.
        self._path = Path(self._folder.name, "engine")
        self._sockets = []
        self.url = f"unix://{self._path}"
        self.up()

    def up(self):
        door = socket.socket(socket.AF_UNIX)
        door.bind(str(self._path))
        door.listen()
        self._sockets.append(door)
        threading.Thread(target=self._accept, args=(door,), daemon=True).start()

    def down(self):
        self._path.unlink(missing_ok=True)
        self.cut(keep=0)

    def cut(self, keep=1):
        """Break the open connections. New ones still get through."""
        while len(self._sockets) > keep:
            with contextlib.suppress(OSError):
                self._sockets.pop(keep).shutdown(socket.SHUT_RDWR)

    def close(self):
        self.down()
        self._folder.cleanup()

    def _accept(self, door):
        with door, contextlib.suppress(OSError):
            while True:
                client, _ = door.accept()
                self._sockets.append(client)
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        with client, socket.socket(socket.AF_UNIX) as engine, contextlib.suppress(OSError):
            engine.connect(self._engine.removeprefix("unix://"))
            while True:
                for source in select.select([client, engine], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    (engine if source is client else client).sendall(data)


class SmallDisk:
    """A real file system of 4 MiB."""

    def __init__(self, path):
        self.path, self._ballast = path, path / "ballast"
        self.filling = f"{{ cat /dev/zero >{self._ballast}; }} 2>/dev/null"
        """A shell command that fills it."""
        path.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", path]
        if subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("mounting a small file system needs root")

    def fill(self):
        subprocess.run(self.filling, shell=True)

    def free(self):
        self._ballast.unlink()

    def close(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)
