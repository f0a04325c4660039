"""A task's docker-compose.yaml: read as Harbor gives it to Compose, and held to the task's folder.

A published file may ask for any folder, variable or privilege of this machine. So only the keys
below reach Compose, with every variable filled in here.
"""

import io
import os
import re
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from evoshard.errors import Refused
from evoshard.files.archives import Entry, pack
from evoshard.files.settings import typed
from evoshard.files.stored import digest
from evoshard.files.text import MAX_SETTINGS_BYTES, bytes_in, read_text
from evoshard.files.yaml_text import Bare, parse_yaml
from evoshard.sandboxes.base import Recipe
from evoshard.sandboxes.specs import Services
from evoshard.suites.harbor import variables
from evoshard.suites.harbor.folders import Folder
from evoshard.suites.harbor.settings import EnvironmentTable

FILE = "docker-compose.yaml"

_MAIN, _MAIN_IMAGE = Services.MAIN, "evoshard-main"
_LOGS = {"VERIFIER_LOGS": "verifier", "AGENT_LOGS": "agent", "ARTIFACTS": "artifacts"}
_SHARED_LOGS = "/evoshard-logs"
_PASSED = {
    *("cap_drop", "command", "container_name", "depends_on", "dns", "entrypoint", "extra_hosts"),
    *("group_add", "healthcheck", "hostname", "init", "mem_reservation", "memswap_limit"),
    *("pids_limit", "read_only", "restart", "shm_size", "stdin_open", "sysctls", "tmpfs", "tty"),
    *("ulimits", "user", "working_dir"),
}
# Services reach each other without ports of this machine, for which trials would compete.
_IDLE = {
    *("expose", "labels", "logging", "platform", "ports", "pull_policy"),
    *("stop_grace_period", "stop_signal"),
}
_READ = {
    *("build", "cap_add", "cpus", "deploy", "env_file", "environment", "image", "mem_limit"),
    *("network_mode", "networks", "profiles", "volumes"),
}
# Docker's usual ones, and those that reach no further than the container.
_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_RAW"),
    *("NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
    *("IPC_LOCK", "NET_ADMIN", "SYS_NICE", "SYS_PTRACE"),
}
_SLEEPS = re.compile(r"((ba)?sh -c )?['\"]?(sleep infinity|tail -f /dev/null)['\"]?")


class ComposeFile:
    def __init__(self, folder: Folder, task: Path, table: EnvironmentTable) -> None:
        self.path, self._task, self._table = folder.root / FILE, task, table
        self.unsupported: list[str] = []
        self.asked: set[str] = set()
        """The variables that it would take from our environment."""
        self.needed: set[str] = set()
        """Those of them that are not given, and without which it cannot start."""
        self.images: dict[str, Recipe | None] = {}
        self.folders = {folder.root: folder}
        """Those of the task from which it builds or copies."""
        self._bound: dict[Path, str] = {}
        self.document: dict[str, Any] = {"services": {_MAIN: {"image": table.docker_image}}}
        try:
            self._values = self._variables(folder.root)
            content = parse_yaml(read_text(self.path, MAX_SETTINGS_BYTES), self.path)
            self.document = self._read(self._filled(content or {}))
        except (AttributeError, LookupError, TypeError, ValueError, Refused) as error:
            self.unsupported.append(f"a {FILE} that cannot be read ({str(error).rstrip('.')})")

    @property
    def main(self) -> dict[str, Any]:
        service: dict[str, Any] = self.document["services"][_MAIN]
        return service

    @property
    def is_plain(self) -> bool:
        """Whether it says no more than task.toml could, so that Compose is not needed."""
        plain = {"image", "environment", "cpus", "mem_limit"}
        said = {key for key, value in self.main.items() if value not in ([], {})}
        return len(self.document["services"]) == 1 and said <= plain

    def files(self) -> bytes:
        """What is bound into the services, each under the name that the document has for it."""

        def entries() -> Iterator[Entry]:
            for name in _LOGS.values():
                yield Entry(name, mode=0o777, type=tarfile.DIRTYPE)
            for path, name in self._bound.items():
                folder = self._folder_of(path)
                is_missing = not path.exists()  # Docker makes a folder then.
                if is_missing or path == folder.root:
                    yield Entry(name, mode=0o777, type=tarfile.DIRTYPE)
                for entry in folder.entries():
                    if (place := folder.root / entry.name).is_relative_to(path):
                        mode = 0o777 if entry.type == tarfile.DIRTYPE else entry.mode
                        yield entry._replace(name=str(name / place.relative_to(path)), mode=mode)

        return pack(entries())

    def _variables(self, root: Path) -> dict[str, str]:
        table = self._table
        defaults = _dotenv(self._inside(".env")) if (root / ".env").is_file() else {}
        values = {name: value for name, value in defaults.items() if not variables.is_given(name)}
        values |= {} if variables.lack(table.env) else variables.resolved(table.env)
        values |= {
            "CONTEXT_DIR": str(root),
            "MAIN_IMAGE_NAME": _MAIN_IMAGE,
            "PREBUILT_IMAGE_NAME": table.docker_image,
            "CPUS": f"{table.cpus:g}" if table.cpus else "",
            "MEMORY": f"{table.memory_mb}M" if table.memory_mb else "",
        }
        for key, name in _LOGS.items():
            values[f"ENV_{key}_PATH"] = f"/logs/{name}"
            values[f"HOST_{key}_PATH"] = f"{_SHARED_LOGS}/{name}"
        return values

    def _filled(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): self._filled(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._filled(each) for each in value]
        if isinstance(value, Bare):  # To Compose, unlike older YAML, `no` is text.
            return {"true": True, "false": False}.get(value.lower(), typed(value, exact=True))
        if not isinstance(value, str):
            return value
        try:
            return variables.filled(value, self._values, self.asked)
        except KeyError as missing:
            self.needed.add(missing.args[0])
            return ""

    def _read(self, given: dict[str, Any]) -> dict[str, Any]:
        self._allow(given, {"services", "networks", "volumes", "version", "name"})
        active: dict[str, Any] = {_MAIN: {}} | {
            name: each or {}
            for name, each in (given.get("services") or {}).items()
            if not (each or {}).get("profiles")
        }
        # Harbor's own file comes first, and has the main service built or pulled.
        if self._table.docker_image:
            active[_MAIN] = {"image": self._table.docker_image} | active[_MAIN]
            if active[_MAIN]["image"] == self._table.docker_image:
                active[_MAIN].pop("build", None)
        elif (self.path.parent / "Dockerfile").is_file():
            active[_MAIN] = {"build": "."} | active[_MAIN]
        built = {n: self._build(each["build"]) for n, each in active.items() if "build" in each}
        tags = {active[name].get("image"): image for name, image in built.items()}
        tags[_MAIN_IMAGE] = built.get(_MAIN) or self._table.docker_image
        services = {}
        for name, each in active.items():
            if not (image := built.get(name) or tags.get(each.get("image", ""), each.get("image"))):
                raise ValueError(f"its service {name} has no image and no Dockerfile")
            self.images.setdefault(image, None)
            services[name] = self._service(each) | {"image": image}
        self._share_logs(services)
        command = services[_MAIN].get("command", "")
        if _SLEEPS.fullmatch(command if isinstance(command, str) else " ".join(map(str, command))):
            del services[_MAIN]["command"]
        networks: dict[str, Any] = {"default": {}} | dict(
            self._parts(given, "networks", "internal", "ipam")
        )
        volumes = dict(self._parts(given, "volumes"))
        return {"services": services, "networks": networks, "volumes": volumes}

    def _allow(self, given: Mapping[str, Any], known: set[str], place: str = "") -> None:
        for key, value in given.items():
            if key not in known and not key.startswith("x-") and value:
                self.unsupported.append(f"Compose's {place}{key}")

    def _parts(self, given: dict[str, Any], kind: str, *kept: str) -> Iterator[tuple[str, Any]]:
        """Its networks or its volumes. Each trial has its own, so their fixed names are dropped."""
        for name, part in (given.get(kind) or {}).items():
            usual = {"driver"} if (part or {}).get("driver") in ("bridge", "local") else set()
            self._allow(part or {}, {"name", "labels", "attachable", *usual, *kept}, f"{kind}.")
            yield name, {key: value for key, value in (part or {}).items() if key in kept}

    def _service(self, given: dict[str, Any]) -> dict[str, Any]:
        self._allow(given, _PASSED | _IDLE | _READ)
        service = {k: v for k, v in given.items() if k in _PASSED and v is not None}
        service["environment"] = self._environment(given)
        service["volumes"] = list(filter(None, map(self._volume, given.get("volumes") or ())))
        service["cap_add"] = [
            each.upper().removeprefix("CAP_") for each in given.get("cap_add", ())
        ]
        self._allow(dict.fromkeys(service["cap_add"], True), _CAPABILITIES, "cap_add ")
        if networks := given.get("networks"):
            service["networks"] = {name: _mapping(networks)[name] or {} for name in networks}
        if (mode := given.get("network_mode") or "bridge").startswith(("none", "service:")):
            service["network_mode"] = mode
        elif mode not in ("bridge", "default"):
            self.unsupported.append(f"Compose's network_mode {mode}")
        self._allow(deploy := given.get("deploy") or {}, {"resources", "restart_policy"}, "deploy.")
        resources = deploy.get("resources") or {}
        self._allow(resources.get("reservations") or {}, {"cpus", "memory"})
        limits = resources.get("limits") or {}
        if cpus := float(limits.get("cpus") or given.get("cpus") or 0):
            service["cpus"] = cpus
        if memory := limits.get("memory") or given.get("mem_limit"):
            service["mem_limit"] = _bytes(memory)
        return service

    def _environment(self, given: dict[str, Any]) -> dict[str, str]:
        found: dict[str, str] = {}
        files = given.get("env_file") or []
        for each in [files] if isinstance(files, str) else files:
            file = {"path": each} if isinstance(each, str) else each
            if (path := self._inside(file["path"])).exists() or file.get("required", True):
                self._folder_of(path)
                found |= self._filled(_dotenv(path))
        return found | self._settings(given.get("environment"))

    def _settings(self, given: Any) -> dict[str, str]:
        """Variables or build arguments. One that has no value takes ours, if that is given."""
        found = {}
        for name, value in _mapping(given or {}).items():
            if value is not None:
                found[name] = str(value).lower() if isinstance(value, bool) else str(value)
            elif ours := self._filled(f"${{{name}}}"):
                found[name] = ours
        return found

    def _volume(self, given: str | dict[str, Any]) -> dict[str, Any] | None:
        if isinstance(given, str):
            source, target, options = [*given.split(":"), "", ""][:3]
            if not target:
                return {"type": "volume", "target": source}
            kind = "volume" if re.fullmatch(r"\w[\w.-]*", source) else "bind"
            is_read_only = "ro" in options.split(",")
            given = {"type": kind, "source": source, "target": target, "read_only": is_read_only}
        if given["type"] in ("volume", "tmpfs"):
            return given
        mount = {key: given[key] for key in ("source", "target", "read_only") if key in given}
        source = mount.get("source") or ""
        named = {os.environ[name] for name in self.asked if variables.is_given(name)}
        if source.startswith(f"{_SHARED_LOGS}/") and Path(source).name in _LOGS.values():
            mount["source"] = Path(source).name
        elif source in named and source.startswith("/"):
            pass  # The user has named this very path.
        elif not source:
            self.needed |= {name for name in self._in_volumes() if not variables.is_given(name)}
            return None
        elif (path := self._inside(source, "a mount of")) != self._task:
            self._folder_of(path)
            mount["source"] = self._bound.setdefault(path, f"bound-{len(self._bound)}")
        else:
            self.unsupported.append("a mount of the whole task")
        return mount | {"type": "bind"}

    def _in_volumes(self) -> set[str]:
        """The variables that stand for a mount's source."""
        text = read_text(self.path, MAX_SETTINGS_BYTES)
        found = re.findall(r"(?:- +|source: *)[\"']?\$\{?(\w+)", text)
        return self.asked.intersection(found) or {"the source of a mount"}

    def _share_logs(self, services: dict[str, dict[str, Any]]) -> None:
        """The main service has these folders in any case. They are mounts if another has them."""
        main, names = services[_MAIN], _LOGS.values()
        main["volumes"] = [
            each for each in main["volumes"] if each["target"] not in [f"/logs/{n}" for n in names]
        ]
        mounts = [each for service in services.values() for each in service["volumes"]]
        bound = {each["source"] for each in mounts if each["type"] == "bind"}
        used = [name for name in names if name in bound]
        main["volumes"] += [{"type": "bind", "source": n, "target": f"/logs/{n}"} for n in used]

    def _build(self, given: str | dict[str, Any]) -> str:
        build = {"context": given} if isinstance(given, str) else given
        self._allow(build, {"context", "dockerfile", "args", "target"}, "build.")
        context = self._inside(build.get("context") or ".", "a build from")
        file = self._inside(context / (build.get("dockerfile") or "Dockerfile"), "a build from")
        if not file.is_file() and not self.unsupported:
            raise ValueError(f"{file} does not exist")
        if context not in self.folders and not self.unsupported:
            self.folders[context] = Folder(context, ignoring=False)
        folder = self.folders.get(context) or self.folders[self.path.parent]
        options = [f"--build-arg={k}={v}" for k, v in self._settings(build.get("args")).items()]
        options += [f"--target={build['target']}"] if build.get("target") else []
        key = digest(folder.digest, options) if options else folder.digest
        if file != context / "Dockerfile" and file.is_file():
            self._folder_of(file)
            key, options = digest(key, file.read_bytes()), [*options, f"--file={file}"]
        recipe = Recipe(context, key, self._table.build_timeout_sec, folder.check, tuple(options))
        self.images[recipe.image] = recipe
        return recipe.image

    def _inside(self, path: str | Path, purpose: str = "variables from") -> Path:
        """Where it leads from the file's folder. If that is outside the task, it is not run."""
        found = (self.path.parent / path).resolve()
        if found.is_relative_to(self._task) and not str(path).startswith("~"):
            return found
        shown = str(path).replace(f"{self.path.parent}/", "")
        self.unsupported.append(f"{purpose} {shown}, which is outside the task")
        return self.path.parent / "outside the task"

    def _folder_of(self, path: Path) -> Folder:
        """The one that holds the path. From now on it counts in the task's digest."""
        for root, folder in self.folders.items():
            if path.is_relative_to(root):
                return folder
        root = path if path.is_dir() else path.parent
        return self.folders.setdefault(root, Folder(root, ignoring=False))


def _mapping(given: Mapping[str, Any] | list[str]) -> Mapping[str, Any]:
    """Compose takes either a mapping, or a list of NAME=VALUE and NAME."""
    if isinstance(given, Mapping):
        return given
    return {
        name: value if sign else None for name, sign, value in (e.partition("=") for e in given)
    }


def _bytes(size: object) -> int:
    if (count := bytes_in(size)) is None:
        raise ValueError(f"{size!r:.40} is no size")
    return count


def _dotenv(path: Path) -> dict[str, str]:
    if path.name == "outside the task":
        return {}
    text = read_text(path, MAX_SETTINGS_BYTES)
    found = dotenv_values(stream=io.StringIO(text), interpolate=False)
    return {name: value for name, value in found.items() if value is not None}
