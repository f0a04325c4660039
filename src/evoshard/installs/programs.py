"""Makes an install's programs run from any path, in any environment, as any user."""

import hashlib
import os
import re
import shlex
import struct
from collections.abc import Iterable
from pathlib import Path

from evoshard.errors import Refused
from evoshard.files.stored import digest
from evoshard.installs.built import PYTHON
from evoshard.sandboxes.base import MOUNTS

# These stay the task's own, even in an image that lacks them.
_NEVER = re.compile(r"(python|pip)[\d.]*(-config)?|node|nodejs|npm|npx")
_ELF_MACHINES = {"linux/amd64": b"\x3e\0", "linux/arm64": b"\xb7\0"}
_VERSIONS_NEEDED = 0x6FFFFFFE
_GLIBC = re.compile(rb"\0GLIBC_2\.(\d+)")

# No variable is exported or changed, so the commands that a program starts see the task's own
# environment. With -p, bash reads no BASH_ENV.
_LAUNCHER = """\
#!/bin/bash -p
__self=$0
[[ $__self = /* ]] || __self=$PWD/$__self
[ ! -L "$__self" ] || __self=$(readlink -f "$__self")
__top=${{__self%/*}}/{up}
exec {command} "$@"
"""
# -E and -s ignore the task's PYTHON variables and the user's packages. With -a, sys.executable is
# this launcher, so a Python that the program starts for itself ignores them too.
_PYTHON = (
    '-a "$__self" "${__self%/*}/python" -E -s -B -X "evoshard_lc_ctype${LC_CTYPE+==$LC_CTYPE}"'
)
_START = '''\
"""Run at each start of this interpreter."""

import os
import sys

# In the C locale Python exports a LC_CTYPE of its own, which the task's commands would inherit.
_given = sys._xoptions.get("evoshard_lc_ctype")
if _given is True:
    os.environ.pop("LC_CTYPE", None)
elif _given:
    os.environ["LC_CTYPE"] = _given[1:]

# OpenSSL looks for its certificates where a container has them, and this may lie elsewhere.
if not sys.prefix.startswith({mounts!r}):
    import ssl

    def _load_ours(context, load=ssl.SSLContext.set_default_verify_paths):
        load(context)
        if "SSL_CERT_FILE" not in os.environ:
            context.load_verify_locations(os.path.join(sys.prefix, "ssl", "cacert.pem"))

    ssl.SSLContext.set_default_verify_paths = _load_ours
'''


def write_launchers(folder: Path, programs: Iterable[Path], platform: str) -> tuple[str, ...]:
    """Fill the bin folder, and return the names in it."""
    _write(folder / PYTHON, _LAUNCHER.format(up="../..", command=_PYTHON))
    site = next(folder.glob("env/lib/python3.*/site-packages"))
    (site / "_evoshard_start.py").write_text(_START.format(mounts=MOUNTS))
    (site / "_evoshard_start.pth").write_text("import _evoshard_start\n")
    (folder / "bin").mkdir()
    chosen: dict[str, Path] = {}
    for program in programs:
        if _NEVER.fullmatch(program.name) or not program.is_file():
            continue
        if chosen.setdefault(program.name, program) != program:
            raise Refused(f"install: two of its parts have a program {program.name}. Remove one.")
        parts = [*_interpreter(folder, program, platform), program.relative_to(folder)]
        command = " ".join(f'"$__top"/{shlex.quote(str(part))}' for part in parts)
        _write(folder / "bin" / program.name, _LAUNCHER.format(up="..", command=command))
    return tuple(sorted(chosen))


def seal(folder: Path, platform: str) -> tuple[str, int]:
    """Let all read and none write. Returns a digest, and the N of the glibc 2.N that it needs."""
    hashes, glibc = {}, 0
    for path in [folder, *folder.rglob("*")]:
        name = str(path.relative_to(folder))
        if path.is_symlink():
            hashes[name] = str(path.readlink())
        elif path.is_dir():
            path.chmod(0o755)
        else:
            content, is_program = path.read_bytes(), bool(path.stat().st_mode & 0o100)
            path.chmod(0o555 if is_program else 0o444)
            hashes[name] = f"{is_program} {hashlib.sha256(content).hexdigest()}"
            if _is_elf_for(content, platform):
                glibc = max(glibc, _glibc_needed(content))
    return digest(hashes), glibc


def _interpreter(folder: Path, program: Path, platform: str) -> list[str]:
    """The install's own, for a script whose first line names another by the path it had once."""
    with program.open("rb") as file:
        start = file.read(4096)
    if re.match(rb"#!.*\bpython|#!/bin/sh\n'''exec' .*\bpython", start):
        return [PYTHON]
    if re.match(rb"#!.*\bnode\b", start) and (folder / "env/bin/node").exists():
        return ["env/bin/node"]
    if platform in _ELF_MACHINES and b"\0" in start[:64] and not _is_elf_for(start, platform):
        raise Refused(
            f"install: {program.name} is not a program for {platform}. "
            "Give a build for that, or set platform to that of the tasks' images."
        )
    return []


def _is_elf_for(content: bytes, platform: str) -> bool:
    return content.startswith(b"\x7fELF") and content[18:20] == _ELF_MACHINES.get(platform)


def _glibc_needed(elf: bytes) -> int:
    """From the names that its section of needed versions refers to. 0 if it has none."""
    try:
        [start], [count] = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<H", elf, 60)
        sections = [struct.unpack_from("<4xI16xQQI", elf, start + 64 * n) for n in range(count)]
        tables = [sections[link] for kind, _, _, link in sections if kind == _VERSIONS_NEEDED]
    except (struct.error, IndexError, OverflowError):
        return 0
    names = b"".join(elf[offset : offset + size] for _, offset, size, _ in tables)
    return max(map(int, _GLIBC.findall(names)), default=0)


def _write(path: Path, script: str) -> None:
    path.write_bytes(os.fsencode(script))
    path.chmod(0o755)
