"""Requests to an S3 bucket. An outage is waited out, and a refusal is explained."""

import functools
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import boto3
from botocore import exceptions
from botocore.config import Config

from evoshard import faults
from evoshard.errors import Refused, Stopped, WorkRemains
from evoshard.faults import Result
from evoshard.progress import listener
from evoshard.threads import AT_ONCE

_FIRST_TRIES = 3
_QUIET_SECONDS = 60
"""After so long with no failure, the next one begins a new outage."""
_BAD_KEYS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}
_KEYS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."


class Away(Refused):
    """The server does not answer, or says that it cannot now."""


class Denied(Refused):
    """There is no such bucket, or these credentials may not do that."""


class Conflict(Exception):
    """The object was not as a conditional write required."""


class Content(NamedTuple):
    data: bytes
    etag: str
    age: float
    """Seconds since it was written, by the server's own clock."""


class Listed(NamedTuple):
    """What a listing tells of an object."""

    etag: str
    size: int
    modified: float


class Bucket:
    """`get`, `put`, `delete` and `list` make one attempt. `patiently` repeats one."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.requests: Counter[str] = Counter()
        self.locks_held = 0
        """While there are any, work is in hand, and even a denial is worth waiting out."""
        self.is_away = False
        """Whether the last request failed for want of an answer."""
        self._has_answered = self._is_told = False
        self._failing_since = self._failed_at = -math.inf
        config = Config(
            connect_timeout=5,
            read_timeout=20,
            retries={"total_max_attempts": 1},
            max_pool_connections=4 * AT_ONCE,
        )
        try:
            self._client: Any = boto3.Session().client("s3", config=config)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise Denied(f"s3://{name} cannot be opened: {error}. Mend the AWS settings.") from None

    def get(self, key: str) -> Content | None:
        def read() -> Content:
            answer = self._client.get_object(Bucket=self.name, Key=key)
            now = parsedate_to_datetime(answer["ResponseMetadata"]["HTTPHeaders"]["date"])
            age = (now - answer["LastModified"]).total_seconds()
            return Content(answer["Body"].read(), answer["ETag"], age)

        try:
            return self._ask("GET", key, read)
        except FileNotFoundError:
            return None

    def put(self, key: str, data: bytes, *, new: bool = False, over: str | None = None) -> str:
        """Returns the ETag. Raises Conflict unless the key is `new`, or has the ETag `over`."""
        condition = {"IfMatch": over} if over else {"IfNoneMatch": "*"} if new else {}
        send = functools.partial(self._client.put_object, Bucket=self.name, Key=key, Body=data)
        try:
            return str(self._ask("PUT", key, lambda: send(**condition))["ETag"])
        except FileNotFoundError:
            raise Conflict from None

    def delete(self, key: str) -> None:
        self._ask("DELETE", key, lambda: self._client.delete_object(Bucket=self.name, Key=key))

    def list(self, prefix: str, *, deep: bool = True) -> Iterator[tuple[str, Listed | None]]:
        """The keys with this prefix. Unless `deep`, a folder is one key with no entry."""
        options = {"Bucket": self.name, "Prefix": prefix} | ({} if deep else {"Delimiter": "/"})
        while True:
            ask = functools.partial(self._client.list_objects_v2, **options)
            page = self.patiently(functools.partial(self._ask, "LIST", prefix, ask))
            for each in page.get("Contents", ()):
                if not each["Key"].endswith("/"):  # Some tools mark a folder with an empty object.
                    stamp = each["LastModified"].timestamp()
                    yield each["Key"], Listed(each["ETag"], each["Size"], stamp)
            yield from ((each["Prefix"][:-1], None) for each in page.get("CommonPrefixes", ()))
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def patiently(self, request: Callable[[], Result]) -> Result:
        """A server that has never answered is more likely a wrong address, and gets few tries."""

        def pause(error: Exception, failures: int) -> float | None:
            if not isinstance(error, Away | Denied):
                return None
            if not (self.locks_held or (self._has_answered and isinstance(error, Away))):
                return 0.2 if isinstance(error, Away) and failures < _FIRST_TRIES else None
            if (now := time.monotonic()) > self._failed_at + _QUIET_SECONDS:
                self._failing_since, self._is_told = now, False
            self._failed_at = now
            if now > self._failing_since + faults.PATIENCE_SECONDS:
                raise WorkRemains(
                    f"{error} That lasted {faults.patience()}, so the run stopped. What was stored "
                    "before is kept. Resume once the storage is back."
                )
            if failures >= _FIRST_TRIES and not self._is_told:
                self._is_told = True
                listener().notice(
                    f"{error} Finished work waits in memory, and the run goes on if the storage "
                    f"is back within {faults.patience()}."
                )
            return min(0.1 * 2.0 ** min(failures, 5), 2)

        try:
            return faults.retry(request, pause, faults.sleep)
        except (Stopped, KeyboardInterrupt):
            self._has_answered = False  # What is asked on the way out is not waited for either.
            raise

    def _ask(self, verb: str, key: str, request: Callable[[], Result]) -> Result:
        self.requests[verb] += 1
        try:
            answer = request()
        except exceptions.ClientError as error:
            problem = self._explained(error, verb, key)
            if isinstance(problem, FileNotFoundError | Conflict):
                self._has_answered, self.is_away = True, False
            self.is_away |= isinstance(problem, Away)
            raise problem from None
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
            raise Denied(f"There are no credentials for s3://{self.name}. {_KEYS}") from None
        except exceptions.ParamValidationError:
            raise Refused(f"s3://{self.name} is no bucket's name. Check the URL.") from None
        except exceptions.BotoCoreError as error:
            self.is_away = True
            raise Away(
                f"s3://{self.name} does not answer ({type(error).__name__}). "
                "Check the network and AWS_ENDPOINT_URL."
            ) from None
        self._has_answered, self.is_away = True, False
        return answer

    def _explained(self, error: Any, verb: str, key: str) -> Exception:
        """Only the error's code is quoted, since its message may hold a key's id."""
        code = error.response.get("Error", {}).get("Code")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        bucket, place = f"s3://{self.name}", f"s3://{self.name}/{key}"
        if code == "NoSuchBucket":
            return Denied(f"The bucket {bucket} does not exist. Create it, or check its name.")
        if code == "NoSuchKey":
            return FileNotFoundError(2, os.strerror(2), place)
        if status == 412:
            return Conflict()
        if code in _BAD_KEYS:
            return Denied(f"The credentials for {bucket} are wrong or expired ({code}). {_KEYS}")
        if status == 403 and verb in ("PUT", "DELETE"):
            return Denied(
                f"These credentials give read-only access to {bucket}: {verb} {key} was refused "
                f"({code}). Use ones that may put and delete objects."
            )
        if status == 403:
            return Denied(f"These credentials may not read {place} ({code}). {_KEYS}")
        # 409 is Amazon's answer to two conditional writes at once, and asks for another try.
        if status >= 500 or status in (408, 409, 429) or code == "RequestTimeout":
            return Away(f"{bucket} answers {code} ({status}). Check the storage server.")
        return Refused(f"{verb} {place} failed with {code} ({status}). Check AWS_ENDPOINT_URL.")


_buckets: dict[tuple[object, ...], Bucket] = {}
_opening = threading.Lock()
_SETTINGS = (
    *("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_CONFIG_FILE"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SHARED_CREDENTIALS_FILE"),
)


def bucket_named(name: str) -> Bucket:
    """This process's client, and a new one if the user has changed its credentials since."""
    key = (name, os.getpid(), *map(os.environ.get, _SETTINGS))
    with _opening:
        if key not in _buckets:
            _buckets[key] = Bucket(name)
        return _buckets[key]
