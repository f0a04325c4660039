"""JSON, read a value at a time so that each has its line."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from evoshard.errors import Refused
from evoshard.files.limits import MAX_DEPTH, TOO_DEEP, is_too_deep
from evoshard.files.text import unfenced

# A byte order mark turns up in the middle of files that were joined with `cat`.
_SPACE = re.compile(r"[\s\ufeff]*")


class Written(float):
    """A number whose `str` is as it was written, so that a version 3.10 is not 3.1."""

    _text: str

    @classmethod
    def of(cls, text: str) -> Self:
        number = cls(text)
        number._text = text
        return number

    def __str__(self) -> str:
        return self._text


class Repeating(dict[str, Any]):
    """An object that has a key twice, of which it kept the last."""

    key: str


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(plain := dict(pairs)) == len(pairs):
        return plain
    repeating = Repeating(plain)
    [(repeating.key, _)] = Counter(key for key, _ in pairs).most_common(1)
    return repeating


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_float=Written.of,
    # NaN is how pandas spells a value that is missing.
    parse_constant=lambda word: None if word == "NaN" else float(word),
)


class Cursor:
    """A position in JSON text."""

    def __init__(self, text: str, path: Path) -> None:
        self.text, self.path = unfenced(text), path
        self.position = 0
        self._counted, self._line = 0, 1

    def at_end(self) -> bool:
        if space := _SPACE.match(self.text, self.position):
            self.position = space.end()
        return self.position == len(self.text)

    def take(self, mark: str) -> bool:
        found = not self.at_end() and self.text[self.position] == mark
        self.position += found
        return found

    def members(self, closing: str) -> Iterator[None]:
        """Stop before each member of a list or an object, which the caller then reads."""
        while not self.take(closing):
            yield
            if not self.take(",") and not self.text.startswith(closing, self.position):
                raise self.refusal(f"expecting ',' or '{closing}'")

    def value(self) -> Any:
        self.at_end()
        start = self.position
        try:
            value, end = _DECODER.raw_decode(self.text, start)
        except json.JSONDecodeError as error:
            self.position = error.pos
            raise self.refusal(error.msg) from None
        except RecursionError:
            raise self._too_deep() from None
        except ValueError:
            raise self.refusal("a number has too many digits") from None
        # Counting brackets is much quicker than looking at each value.
        brackets = self.text.count("[", start, end) + self.text.count("{", start, end)
        if brackets > MAX_DEPTH and is_too_deep(value):
            raise self._too_deep()
        self.position = end
        return value

    def only_value(self) -> Any:
        value = self.value()
        if not self.at_end():
            raise self.refusal("more text follows the first value")
        return value

    def place(self) -> str:
        if self.position < self._counted:
            self._line -= self.text.count("\n", self.position, self._counted)
        else:
            self._line += self.text.count("\n", self._counted, self.position)
        self._counted = self.position
        return f"line {self._line}"

    def refusal(self, cause: str) -> Refused:
        first = self.text[:1000].lstrip().partition("\n")[0]
        remedy = "Mend that line, or copy the file again if it was cut short."
        if first.startswith("<"):
            remedy = "It looks like a web page. Download the raw file."
        elif first.startswith(("diff ", "--- ")):
            remedy = "It looks like a patch. Put it in a prediction, as model_patch."
        elif re.match(r"""["']?[\w ]*["']?[,;\t]""", first):
            remedy = "It looks like CSV. Save it as JSON, JSON lines or Parquet."
        elif self.text.startswith(("'", "None", "True", "False"), self.position):
            remedy = "It looks like Python's notation. Write it with json.dumps."
        elif self.text.startswith(("#", "//", "/*"), self.position):
            remedy = "JSON has no comments. Remove it."
        elif self.text[: self.position + 1].rstrip("]} \t\n").endswith(","):
            remedy = "A comma has nothing after it. Remove it, or copy the whole file again."
        return Refused(f"{self.path}, {self.place()}: not valid JSON ({cause}). {remedy}")

    def _too_deep(self) -> Refused:
        return Refused(f"{self.path}, {self.place()}: {TOO_DEEP}. Flatten it.")
