"""A finished install: what is in it, and how a sandbox gets it."""

import dataclasses
import functools
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from evoshard.errors import Fault, Refused
from evoshard.files import atomic
from evoshard.files.stored import Stored, digest
from evoshard.sandboxes.base import CHORE_SECONDS, Mount, Sandbox, SandboxSpec
from evoshard.sandboxes.provider import Provider
from evoshard.threads import in_parallel

PYTHON = "env/bin/python-isolated"

_CHECKS_AT_ONCE = 4
_MOST_NAMED = 5
_PROBE = """\
echo "${{BASH_VERSINFO[5]}}$(compgen -G '/lib/ld-musl-*')"
{python} -I -S -c 'import os; print("runs", {glibc})'
"""


class Lock(Stored):
    """What was installed. `Install.build` makes the same from it on any machine."""

    request: str
    """The `Install.digest`."""
    packages: dict[str, str]
    """Versions, by names such as conda:python, pip:rich and npm:chalk."""
    npm_lock: str = Field("", repr=False)
    """npm's own lock file, since its tree can hold several versions of a package."""

    @property
    def key(self) -> str:
        """Names the build that has just these versions."""
        return digest(self.request, self.packages)


class Attached(NamedTuple):
    """Paths in a sandbox."""

    folder: str
    bin: str
    """Holds the install's own programs, and nothing else."""
    python: str
    """The install's interpreter, which ignores the task's environment."""


class Built(Stored):
    folder: Path
    content: str
    """The digest of its files."""
    platform: str
    glibc: int
    """The N of the oldest glibc 2.N on which all of it runs."""
    programs: tuple[str, ...]
    lock: Lock

    @property
    def mount(self) -> Mount:
        """For `SandboxSpec.mounts`."""
        return Mount(self.folder, self.content)

    def attach(self, sandbox: Sandbox) -> Attached:
        """Where it lies in the sandbox. Raises Refused if it cannot run there."""
        folder = sandbox.mount_path(self.mount)
        attached = Attached(folder, f"{folder}/bin", f"{folder}/{PYTHON}")
        glibc = 'os.confstr("CS_GNU_LIBC_VERSION")' if self.platform.startswith("linux") else ""
        probe = _PROBE.format(python=shlex.quote(attached.python), glibc=glibc)
        done = sandbox.run(probe, timeout=CHORE_SECONDS)
        if done.timed_out:
            raise Fault("Could not start the agent's Python: it timed out.")
        if obstacle := self._obstacle(done.text):
            place = f"the image {sandbox.spec.image}" if sandbox.runs_images else "this sandbox"
            raise Refused(f"The agent's install cannot run in {place}: {obstacle}")
        return attached

    def check(self, provider: Provider, specs: Iterable[SandboxSpec]) -> None:
        """Raise Refused, naming the images that cannot run it. Each is tried once on a machine.

        An image that is not here yet is left to `attach`.
        """

        def try_it(spec: SandboxSpec) -> None:
            if not (image := provider.current_digest(spec.image)):
                return
            passed = self.folder.with_suffix(".checked") / digest(self.content, image)[:24]
            if not passed.exists():
                plain = dataclasses.replace(spec, mounts=(self.mount,), setup=None)
                with provider.open(plain) as sandbox:
                    self.attach(sandbox)
                atomic.write(passed, b"")

        def problems(spec: SandboxSpec) -> tuple[str, ...]:
            step, subject = functools.partial(try_it, spec), f"the check of {spec.image}"
            try:
                provider.policy.persist(step, subject, self.folder)
            except Refused as refusal:
                return refusal.problems
            except Fault as fault:  # Such as Alpine's, which has no bash.
                return (f"The agent's install cannot run in the image {spec.image}: {fault}",)
            return ()

        distinct = {spec.image if provider.kind.runs_images else "": spec for spec in specs}
        checked = in_parallel(problems, distinct.values(), _CHECKS_AT_ONCE)
        found = [each for some in checked for each in some]
        if len(found) > _MOST_NAMED:
            found[_MOST_NAMED:] = [f"So it is with {len(found) - _MOST_NAMED} more."]
        if found:
            raise Refused(*found)

    def _obstacle(self, said: str) -> str | None:
        """`said` begins with bash's name for its platform, such as x86_64-pc-linux-gnu."""
        if runs := re.search(r"^runs(?: glibc 2\.(\d+))?", said, re.MULTILINE):
            if not runs[1] or int(runs[1]) >= self.glibc:
                return None
            return (
                f"it needs glibc 2.{self.glibc}, and there is 2.{runs[1]}. "
                "Use a newer image, or older packages."
            )
        if theirs := re.search(r"^(\w+)-\S*(linux|darwin)(\S*)$", said, re.MULTILINE):
            if (platform := platform_of(theirs[2], theirs[1])) != self.platform:
                return (
                    f"it is built for {self.platform}, and that is {platform}. "
                    f"Add `platform: {platform}` to install."
                )
            if "musl" in theirs[3]:
                return "it needs glibc, and there is musl. Use an image of Debian or the like."
        words = " ".join(said.splitlines()[1:])[-300:]
        return f"its Python does not start ({words}). Use an image with /bin/bash and glibc."


def platform_of(system: str, machine: str) -> str:
    """As Docker writes it."""
    return f"{system.lower()}/{ {'x86_64': 'amd64', 'aarch64': 'arm64'}.get(machine, machine) }"
