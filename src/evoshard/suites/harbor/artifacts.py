"""What a separate verifier gets of the agent's work: the task's artifacts, in one archive.

Artifact number N is the entry `N`, and for a folder all that lies under it. The last entry holds
remarks on what could not be collected.
"""

import bisect
import fnmatch
import gzip
import io
import posixpath
import re
import shlex
import tarfile
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from evoshard.errors import TransientFault
from evoshard.files.archives import points_outside
from evoshard.files.text import size
from evoshard.redaction import Secrets
from evoshard.sandboxes.base import Machine
from evoshard.sandboxes.specs import Services
from evoshard.suites.harbor.settings import Artifact, Hook

MAX_BYTES = 4 << 30
MAX_PACKED_BYTES = 512 << 20
USUAL = Artifact(source="/logs/artifacts")
"""It is collected whether or not the task names it."""

_REMARKS = "remarks"
# Dates matter to build tools. What changed during the trial keeps only their order, under this
# owner's name, so that equal work gives equal bytes and its verdict can be reused.
_CHANGED = "changed"


def wanted(given: Sequence[Artifact]) -> list[Artifact]:
    """As in Harbor, one is dropped if its place overlaps an earlier one's."""
    has_usual = any((each.source, each.service) == (USUAL.source, USUAL.service) for each in given)
    found: dict[PurePosixPath, Artifact] = {}
    for artifact in given if has_usual else [USUAL, *given]:
        place = PurePosixPath("/", artifact.destination or artifact.source)
        if not any(place.is_relative_to(each) or each.is_relative_to(place) for each in found):
            found[place] = artifact
    return list(found.values())


def run_hooks(machine: Machine, hooks: Sequence[Hook]) -> Iterator[str]:
    """Yields a remark on each that fails. As in Harbor, that does not end the trial."""
    for hook in hooks:
        status = machine.run_in(
            hook.service, hook.command, timeout=hook.timeout_sec, user=hook.user
        )
        if status != 0:
            ending = "timed out" if status is None else f"exited with status {status}"
            yield f"The collect hook {hook.command!r:.60} {ending}."


class Collection:
    def __init__(self, machine: Machine, started: float, secrets: Secrets) -> None:
        """`started` is the machine's time before anything was put in it."""
        self._machine, self._started, self._secrets = machine, started, secrets
        self._packed, self._had_secret = io.BytesIO(), False

    def take(self, given: Sequence[Artifact], hooks: Sequence[Hook], *, is_last: bool) -> bytes:
        """The main service goes first. If it `is_last` needed, it is paused before the others."""
        remarks: list[str] = []
        with (
            gzip.GzipFile(fileobj=self._packed, mode="wb", compresslevel=1, mtime=0) as zipped,
            tarfile.open(fileobj=zipped, mode="w") as archive,
        ):
            for of_main in (True, False):
                own_hooks = [each for each in hooks if (each.service == Services.MAIN) == of_main]
                own = {
                    str(number): each
                    for number, each in enumerate(wanted(given))
                    if (each.service == Services.MAIN) == of_main
                }
                if is_last and not of_main and (own or own_hooks):
                    self._machine.freeze()
                remarks += run_hooks(self._machine, own_hooks)
                for name, artifact in own.items():
                    if not self._add(archive, name, artifact) and artifact != USUAL:
                        remarks.append(f"The artifact {artifact.source} did not exist.")
            if self._had_secret:
                remarks.append("A secret in an artifact was replaced by its name.")
            header, text = tarfile.TarInfo(_REMARKS), " ".join(remarks).encode()
            header.size = len(text)
            archive.addfile(header, io.BytesIO(text))
        return self._packed.getvalue()

    def _add(self, archive: tarfile.TarFile, name: str, artifact: Artifact) -> bool:
        path = posixpath.join("/", artifact.source)
        with tempfile.TemporaryFile() as file:

            def write(chunk: bytes) -> None:
                if file.write(chunk) and file.tell() > MAX_BYTES:
                    raise OverflowError(f"The artifact {path} is past {size(MAX_BYTES)}.")

            # With the dot, a link to a folder is followed.
            is_folder = self._machine.copy_out(f"{path}/.", write, artifact.service)
            if not is_folder and not self._machine.copy_out(path, write, artifact.service):
                return False
            file.seek(0)
            try:
                with tarfile.open(fileobj=file, mode="r:") as found:
                    self._copy(found, archive, name, artifact.exclude if is_folder else None)
            except tarfile.TarError as error:
                raise TransientFault(f"Docker could not copy {path}: {error}") from None
        return True

    def _copy(
        self,
        found: tarfile.TarFile,
        into: tarfile.TarFile,
        root: str,
        exclude: Sequence[str] | None,
    ) -> None:
        """`exclude` is None for a file. Its patterns are those of tar's --exclude."""
        patterns = (re.sub(r"\\[Zz]$", "", fnmatch.translate(each)) for each in exclude or ())
        excluded = re.compile(f"(^|/)({'|'.join(patterns)})(/|$)" if exclude else "(?!)")
        members = {posixpath.normpath(each.name): each for each in found}
        recent = range(int(self._started), int(self._started) + 40 * 86400)
        dates = sorted(
            {t for e in members.values() if e.isfile() and (t := int(e.mtime)) in recent}
        )
        for name, member in members.items():
            if excluded.search(f"./{name}") or not _is_safe(name, member, exclude is not None):
                continue
            header = tarfile.TarInfo(root if exclude is None or name == "." else f"{root}/{name}")
            header.mode, header.mtime = member.mode & 0o755 | 0o600, int(member.mtime)
            if header.mtime in recent:
                header.uname = _CHANGED
                header.mtime = bisect.bisect_left(dates, header.mtime) if member.isfile() else 0
            if member.isdir() or member.issym():
                header.type, header.linkname, header.mode = member.type, member.linkname, 0o755
                into.addfile(header)
            elif file := found.extractfile(member):
                given = file.read()
                content = self._secrets.hidden_in_bytes(given)
                header.size = len(content)
                self._had_secret |= content != given
                into.addfile(header, io.BytesIO(content))
            if self._packed.tell() > MAX_PACKED_BYTES:
                raise OverflowError(f"The artifacts are past {size(MAX_PACKED_BYTES)}, packed.")


def _is_safe(name: str, member: tarfile.TarInfo, in_folder: bool) -> bool:
    """A link that leads out of the artifact could show the tests their own answers as the work."""
    if not member.issym():
        return member.isdir() or member.isfile() or member.islnk()
    # After another link, `..` need not lead where it seems to.
    turns_back = ".." in re.sub(r"^(\.\.?(/+|$))*", "", member.linkname).split("/")
    return in_folder and not turns_back and not points_outside(name, member.linkname)


def put_in(machine: Machine, given: Sequence[Artifact], packed: bytes) -> str:
    """Each goes to the path that it came from, a folder in place of what is there.

    Returns the remarks.
    """
    paths = [posixpath.join("/", each.source) for each in wanted(given)]
    script, remarks, now = [], "", time.time()
    with tempfile.TemporaryFile() as file:
        with (
            tarfile.open(fileobj=io.BytesIO(packed), mode="r|gz") as found,
            tarfile.open(fileobj=file, mode="w") as archive,
        ):
            for member in found:
                content = found.extractfile(member) if member.isfile() else None
                if member.name == _REMARKS and content:
                    remarks = content.read().decode()
                    continue
                number, _, inside = member.name.partition("/")
                path = paths[int(number)]
                if not inside:
                    script.append(_making_room(path, member.isdir()))
                if inside or not member.isdir():
                    member.name = posixpath.normpath(f"./{path}/{inside}")
                    if member.uname == _CHANGED:
                        member.uname, member.mtime = "", now + member.mtime / 10_000
                    member.pax_headers = {}
                    archive.addfile(member, content)
        machine.chore("make room for the artifacts", "\n".join(script))
        file.seek(0)
        machine.copy_in(file, "/")
    return remarks


def _making_room(path: str, is_folder: bool) -> str:
    folder = shlex.quote(path if is_folder else posixpath.dirname(path))
    old = f"{folder}/{{*,.[!.]*,..?*}}" if is_folder else shlex.quote(path)
    make = f"[ -d {folder} ] || {{ rm -f {folder}; mkdir -p {folder}; }}"
    return f"{make}; rm -rf {old}; [ -k {folder} ] || chmod 777 {folder}"
