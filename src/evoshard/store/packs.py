"""Reads thousands of records from a bucket in tens of requests.

Each record is an object of its own, and those are the truth. A writer also copies every hundred
into a pack. A reader lists the objects, and takes a copy only if it has the ETag that is listed. So
a pack that is old, damaged or missing costs time and nothing else.
"""

import contextlib
import gzip
import secrets
import threading
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from evoshard.errors import EvoshardError
from evoshard.files.stored import Damaged, Stored
from evoshard.store.bucket import Bucket
from evoshard.threads import AT_ONCE, in_parallel

PACK_SIZE = 100
_KEYS_PER_READ = 20
"""So many keys of a listing cost about as much as reading one object."""
_CHUNK = 512


class Pack(Stored):
    contents: dict[str, bytes]
    """By ETag and name, with a space between."""


class Packs:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._unpacked: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._listed: dict[str, int] = {}
        """By prefix, how many keys its last listing had."""
        self._lock = threading.Lock()

    def note(self, folder: str, name: str, etag: str, data: bytes) -> None:
        """An object was written. `folder` is empty or ends with a slash."""
        with self._lock:
            self._unpacked[folder][f"{etag} {name}"] = data
            if len(self._unpacked[folder]) < PACK_SIZE:
                return
            pack = gzip.compress(Pack(contents=self._unpacked.pop(folder)).dump(), 3)
        with contextlib.suppress(EvoshardError):
            self._bucket.put(f"{folder}packs/{secrets.token_hex(8)}.json.gz", pack)

    def read(self, folder: str, names: Sequence[str]) -> Iterator[bytes | None]:
        """The content of each, in order. The names share their first folder."""
        prefix = f"{folder}{names[0].partition('/')[0]}/"
        listed: dict[str, str] | None = None
        copies: dict[str, bytes] = {}

        def one(name: str) -> bytes | None:
            if listed is not None and name not in listed:
                return None
            return copies.get(f"{listed and listed[name]} {name}") or self._get(folder + name)

        if len(names) > max(AT_ONCE, self._listed.get(prefix, 0) / _KEYS_PER_READ):
            entries = self._bucket.list(prefix)
            listed = {key.removeprefix(folder): entry.etag for key, entry in entries if entry}
            self._listed[prefix] = len(listed)
            wanted = {f"{listed[name]} {name}" for name in names if name in listed}
            packs = [key for key, _ in self._bucket.list(f"{folder}packs/")] if wanted else []
            if len(packs) < len(wanted):
                for found in in_parallel(lambda key: self._copies(key, wanted), packs):
                    copies |= found
        for start in range(0, len(names), _CHUNK):
            yield from in_parallel(one, names[start : start + _CHUNK])

    def _get(self, key: str) -> bytes | None:
        found = self._bucket.patiently(lambda: self._bucket.get(key))
        return found.data if found else None

    def _copies(self, key: str, wanted: set[str]) -> dict[str, bytes]:
        try:
            pack = Pack.parse(gzip.decompress(self._get(key) or b""), key)
        except (Damaged, OSError, EOFError, zlib.error):
            return {}
        return {name: data for name, data in pack.contents.items() if name in wanted}
