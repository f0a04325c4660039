"""The answers that a turn has paid for, kept so that a restart of it gets them again."""

import contextlib
from collections import Counter

from evoshard.agents.gateway.requests import Request
from evoshard.agents.prices import Tokens
from evoshard.files.stored import Stored
from evoshard.redaction import Secrets
from evoshard.store.files import File
from evoshard.workflows.trace import Message


class Answer(Stored):
    content_type: str
    body: bytes
    message: Message
    tokens: Tokens | None
    cost_usd: float | None
    seconds: float


class Journal:
    """A request that is made twice in a turn gets two answers, as it would from the provider."""

    def __init__(self, folder: File | None, secrets: Secrets) -> None:
        self._folder, self._secrets = folder, secrets
        self._earlier = {each.path.stem for each in folder.glob("call-*.json")} if folder else set()
        self._seen: Counter[str] = Counter()

    def take(self, request: Request) -> Answer | None:
        """The next answer that an earlier attempt got to this request."""
        if not (self._folder and self._earlier):
            return None
        key = request.key
        if (name := f"call-{key}-{self._seen[key]}") not in self._earlier:
            return None
        if found := (self._folder / f"{name}.json").find(Answer):
            self._seen[key] += 1
            return found.model_copy(update={"body": self._secrets.unsealed(found.body)})
        return None

    def add(self, request: Request, answer: Answer) -> None:
        if not self._folder:
            return
        key = request.key
        file = self._folder / f"call-{key}-{self._seen[key]}.json"
        self._seen[key] += 1
        with contextlib.suppress(OSError):  # Only a restart would miss it.
            file.save(answer.model_copy(update={"body": self._secrets.sealed(answer.body)}))
