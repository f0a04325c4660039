"""Faults of the machine that touch nothing but the test that makes them."""

import contextlib
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import docker
import pytest

from evoshard.progress import Listener
from tests.sandboxes.registry import tools_layer
from tests.support import eventually, write


class Notices(Listener):
    def __init__(self):
        self.told = []

    def notice(self, message):
        self.told.append(message)


class EngineProxy:
    """A socket in front of the real engine. While it is down, the engine seems to be."""

    def __init__(self):
        self._engine = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
        if not self._engine.startswith("unix://"):
            pytest.skip("the engine is not on a Unix socket")
        self._folder = tempfile.TemporaryDirectory()  # A socket's path has to be short.
        self._path = Path(self._folder.name, "engine")
        self._sockets, self._streams = [], []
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
        _hang_up(self._sockets)

    def cut_streams(self):
        """Break only the connections that carry a command's output."""
        _hang_up(self._streams)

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
                    if source is client and b"Upgrade" in data:
                        self._streams.append(client)
                    (engine if source is client else client).sendall(data)


def _hang_up(sockets):
    while sockets:
        with contextlib.suppress(OSError):
            sockets.pop(0).shutdown(socket.SHUT_RDWR)


class SmallDisk:
    """A real file system."""

    def __init__(self, path, megabytes=4):
        self.path, self._ballast = path, path / "ballast"
        self.filling = f"{{ cat /dev/zero >{self._ballast}; }} 2>/dev/null"
        """A shell command that fills it."""
        path.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", path]
        if subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("mounting a small file system needs root")

    def fill(self):
        subprocess.run(self.filling, shell=True)

    def free(self):
        self._ballast.unlink()

    def close(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)


class OwnEngine:
    """A second dockerd, on a small disk and with no network. Its one image is `tools`."""

    def __init__(self):
        if not (shutil.which("dockerd") and os.geteuid() == 0):
            pytest.skip("starting an engine needs dockerd and root")
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._root = Path(self._folder.name)
        self.disk = SmallDisk(self._root / "disk", 128)
        self.url = f"unix://{self._root}/socket"
        self.up()
        self.client.api.import_image_from_data(tools_layer()[0], "tools")

    def up(self):
        # In a network namespace of its own, it cannot touch the other engine's bridge.
        command = ["unshare", "--net", "dockerd", "--bridge=none", "--iptables=false"]
        options = {
            "host": self.url,
            "config-file": write(self._root / "daemon.json", "{}"),
            "data-root": self.disk.path / "data",
            "exec-root": self._root / "run",
            "pidfile": self._root / "pid",
            "storage-driver": "vfs",
        }
        command += [f"--{name}={value}" for name, value in options.items()]
        with (self._root / "log").open("w") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        self.client = eventually(self._connect)

    def close(self):
        self.client.close()
        self._process.terminate()
        self._process.wait(60)
        self.disk.close()
        subprocess.run(["umount", "--quiet", self._root / "run/netns/default"])
        self._folder.cleanup()

    def _connect(self):
        assert self._process.poll() is None, (self._root / "log").read_text()
        with contextlib.suppress(docker.errors.DockerException):
            return docker.DockerClient(self.url)
        return None
