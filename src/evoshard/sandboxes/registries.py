"""Image registries: a mirror of Docker Hub, pull quotas, and the size of a download."""

import json
import os
import re
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from docker.auth import INDEX_NAME, split_repo_name

from evoshard.errors import Refused, TransientFault
from evoshard.faults import POLL_SECONDS, RetryPolicy, retry
from evoshard.progress import listener
from evoshard.threads import in_parallel

MIRROR = "EVOSHARD_REGISTRY_MIRROR"

QUOTA_HOURS = 7
"""How long a pull waits for its quota. Docker Hub counts over six hours."""
_LEAST_PAUSE, _MOST_PAUSE = 0.1, 60.0
_SAMPLES = 3
_MANIFEST_SECONDS = 20


class QuotaUsedUp(TransientFault):
    def __init__(self, image: str, words: str) -> None:
        super().__init__(
            f"The registry allows no more pulls for now, and refused {image} ({words.strip()}). "
            f"`docker login` gives a larger quota, and {MIRROR} names a mirror of Docker Hub."
        )


class Quota:
    """Waits until a registry serves pulls again, and tells the user once."""

    def __init__(self, policy: RetryPolicy) -> None:
        self._policy, self._told = policy, False

    def wait_out(self, pull: Callable[[], None]) -> None:
        delays, deadline = self._policy.delays, time.monotonic() + QUOTA_HOURS * 3600

        def pause(error: Exception, failures: int) -> float | None:
            if not isinstance(error, QuotaUsedUp) or not delays:
                return None
            if time.monotonic() > deadline:
                raise self._policy.stop.halt(
                    f"{error} That lasted {QUOTA_HOURS} hours, so the run stopped. "
                    "Finished work is kept. Resume later."
                )
            if not self._told:
                self._told = True
                listener().notice(
                    f"{error} Pulls wait for up to {QUOTA_HOURS} hours, "
                    "and trials whose image is here go on."
                )
            return min(max(delays[0], _LEAST_PAUSE) * 2.0 ** min(failures - 1, 10), _MOST_PAUSE)

        retry(pull, pause, self._sleep)

    def _sleep(self, seconds: float) -> None:
        """A run that is ending for another reason does not wait."""
        stop, end = self._policy.stop, time.monotonic() + seconds
        while not stop.reason and (left := end - time.monotonic()) > 0:
            stop.sleep(min(left, POLL_SECONDS))
        if stop.reason:
            raise stop.reason


def mirror() -> str:
    """The prefix under which Docker Hub's images are pulled. Empty for Docker Hub itself."""
    given = os.environ.get(MIRROR, "").strip()
    prefix = re.sub("^https?://", "", given).rstrip("/")
    is_prefix = re.fullmatch(r"[\w.-]+(:\d+)?(/[a-z0-9._-]+)*", prefix, re.ASCII)
    if given and not (is_prefix and split_repo_name(f"{prefix}/image")[0] != INDEX_NAME):
        raise Refused(
            f"{MIRROR} is not a registry's host with an optional path, such as "
            "mirror.example.com/hub. Correct it, and give any password to `docker login`."
        )
    return prefix


def full_name(name: str, hub: str = "") -> str:
    """A name with all that Docker leaves out of it, and with `hub` in Docker Hub's place."""
    registry, rest = split_repo_name(name)
    if registry not in (INDEX_NAME, f"index.{INDEX_NAME}"):
        return name
    return f"{hub or INDEX_NAME}/{'' if '/' in rest else 'library/'}{rest}"


def download_bytes(names: Sequence[str], env: Mapping[str, str]) -> int | None:
    """An estimate from a few of the images, since reading a manifest counts as a pull."""
    count = min(len(names), _SAMPLES)
    sample = [names[n * len(names) // count] for n in range(count)]
    read = [layers for layers in in_parallel(lambda name: _layers(name, env), sample) if layers]
    if not read:
        return None
    uses = Counter(layer for layers in read for layer in layers)
    unshared = sum(size for (_, size), times in uses.items() if times == 1)
    return sum(size for _, size in uses) + unshared * (len(names) - len(read)) // len(read)


def _layers(name: str, env: Mapping[str, str]) -> set[tuple[str, int]]:
    """The digests and packed sizes. The engine's API has no call that tells them."""
    # The engine, too, speaks plain HTTP to a registry on loopback.
    plain = ["--insecure"] * bool(re.match(r"(localhost|127(\.\d+){3})[:/]", name))
    command = ["docker", "manifest", "inspect", "--verbose", *plain, "--", name]
    try:
        done = subprocess.run(
            command, env=env, capture_output=True, check=True, timeout=_MANIFEST_SECONDS
        )
        found = json.loads(done.stdout)
        first = found[0] if isinstance(found, list) else found  # Platforms differ little in size.
        manifest = first.get("SchemaV2Manifest") or first["OCIManifest"]
        return {(layer["digest"], layer["size"]) for layer in manifest["layers"]}
    except (OSError, subprocess.SubprocessError, ValueError, LookupError):
        return set()
