"""Finds the answers that a candidate quotes: task ids, gold patches and hidden tests.

Such a candidate has learned its tasks by heart. Texts are compared as words and signs, whatever
their spacing and quotes. A paraphrase or an encoding is not found: the holdout guards
against those.
"""

import builtins
import functools
import keyword
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from evoshard.search.file_proposer import Flaw
from evoshard.suites.answers import Passage, answers_of
from evoshard.suites.base import Instance, Suite

Kind = Literal["task_id", "gold_patch", "hidden_test"]

_SHORTEST_CODE, _SHORTEST_PROSE, _RARE_WORDS = 7, 12, 3
"""A quote has at least so many tokens, with so many different words that are not common."""
_WITH_ONE_RARE_WORD, _WITH_NONE = 16, 32
"""Or else it is this long."""
_SIGNS_OF_CODE = 2
_SHORTEST_FIX = 4
_COMMON_REPOSITORIES = 3
"""A word is common if the answers of this many repositories use it."""
_EVERYDAY = """
    0 1 2 i n x e f self cls args kwargs __init__ __main__ main path name value result
    python python3 pytest test tests m q v pip install bash bin usr env echo exit then fi
    the an of to it this that be are on by const let var func function new null nil err
"""
_COMMON = {
    *map(str.lower, [*keyword.kwlist, *dir(builtins), *sys.stdlib_module_names, *_EVERYDAY.split()])
}
_TOKEN = re.compile(r"""\w+|[^\w\s"'`\\]""")
_NO_EVIDENCE = re.compile(
    r"^[-+]?[ \t]*(import |from \S+ import |#!|#include ).*|^[-+]|https?://\S+", re.M
)
_TEST_NAME = re.compile(r"\b(?=\w{16})(?:test_[^\W_]+_\w+|[tT]est(?:[A-Z][a-z\d]+){3,})")
_NAMES_A_TASK = re.compile(r"instance.?id|task.?id", re.I)
_WHAT: dict[Kind, str] = {
    "task_id": "the id",
    "gold_patch": "the gold patch",
    "hidden_test": "the hidden tests",
}


class Leak(NamedTuple):
    kind: Kind
    path: str
    instance_id: str
    """It may be of the holdout, so a proposer is told only the kind."""
    quote: str

    def __str__(self) -> str:
        return f"{self.path} quotes {_WHAT[self.kind]} of {self.instance_id}: {self.quote}"


class _Answer(NamedTuple):
    kind: Kind
    instance: Instance
    text: str
    known: str
    """The statement, and what stood there before. Both fields are as `_spelled` gives them."""


class Leaks:
    def __init__(self, suite: Suite | None, ids: Iterable[str]) -> None:
        """`ids` are those of both splits. With no suite, only they are looked for."""
        self._ids = sorted(set(ids))
        self._instances = [suite.instances[each] for each in self._ids] if suite else []

    def flaw(self, seed: Mapping[str, str], child: Mapping[str, str]) -> Flaw | None:
        """The reason to reject a child with these texts, if it quotes anything."""
        found = self.found(seed, child)
        return Flaw("flagged", " ".join(map(str, found[:3]))) if found else None

    def found(self, seed: Mapping[str, str], child: Mapping[str, str]) -> list[Leak]:
        """What the child's files or their names quote, and the seed's do not.

        There is one for each kind in each file.
        """
        leaks: list[Leak] = []
        before = "\n".join(f"{path}\n{content}" for path, content in seed.items())
        known, known_ids = _spelled(before), set(self._ids_in(before))
        for path, content in child.items():
            if content == seed.get(path):
                continue
            text = f"{path}\n{content}"
            ids = [each for each in self._ids_in(text) if each not in known_ids]
            leaks += (Leak("task_id", path, *each) for each in ids[:1])
            first: dict[Kind, Leak] = {}
            for kind, instance_id, quote in self._quotes_in(text, known):
                first.setdefault(kind, Leak(kind, path, instance_id, quote))
            leaks += first.values()
        return leaks

    def _ids_in(self, text: str) -> Iterator[tuple[str, str]]:
        """An id that is a plain word or a number counts only in a line about ids."""
        text = text.lower()
        about_ids = "\n".join(filter(_NAMES_A_TASK.search, text.split("\n")))
        for each in self._ids:
            # django__django-11099 is also known as django-11099.
            short = match[1] if (match := re.search(r"__(\D.*-\d+)$", each)) else each
            is_plain = each.isdecimal() or (each.isalpha() and len(each) < 16)
            place, wanted = about_ids if is_plain else text, short.lower()
            if wanted in place and re.search(rf"(?<![^\W_]){re.escape(wanted)}(?![^\W_])", place):
                yield each, short

    def _quotes_in(self, text: str, known: str) -> Iterator[tuple[Kind, str, str]]:
        for name in dict.fromkeys(_TEST_NAME.findall(text)):
            if name in self._test_names and f" {name} " not in known:
                yield "hidden_test", self._test_names[name], name
        wanted = {"gold_patch", "hidden_test"}
        for window in dict.fromkeys(self._windows(_tokens(text))):
            if window in known:
                continue
            holders = [each for each in self._answers if window in each.text]
            # What several projects have written, each for itself, is an idiom.
            if len({each.instance.repo for each in holders}) > 1:
                continue
            for kind, instance, _, seen in holders:
                if kind in wanted and window not in seen:
                    wanted.remove(kind)
                    yield kind, instance.id, window.strip()
            if not wanted:
                return

    def _windows(self, tokens: Sequence[str]) -> Iterator[str]:
        """From each token on, the shortest and the longest run that could be a quote."""
        possible = [each in self._triples for each in _triples(tokens)]
        for start in range(len(tokens)):
            rare, signs, ends = set(), 0, []
            for length, token in enumerate(tokens[start : start + _WITH_NONE], 1):
                if length >= 3 and not possible[start + length - 3]:
                    break
                signs += _is_sign(token)
                if self._is_rare(token):
                    rare.add(token)
                least = _WITH_ONE_RARE_WORD if rare else _WITH_NONE
                if len(rare) >= _RARE_WORDS:
                    least = _SHORTEST_CODE if signs >= _SIGNS_OF_CODE else _SHORTEST_PROSE
                if length >= least:
                    ends.append(start + length)
            yield from (f" {' '.join(tokens[start:end])} " for end in ends[:1] + ends[-1:])
        spelled = f" {' '.join(tokens)} "
        yield from (each for each in self._short_answers if each in spelled)

    def _is_rare(self, token: str) -> bool:
        return (token[0].isalnum() or token[0] == "_") and token.lower() not in self._common

    @functools.cached_property
    def _short_answers(self) -> list[str]:
        """Fixes of a line or so. All of one is a quote, though a like part of a longer is not."""
        return [
            each.text
            for each in self._answers
            if _SHORTEST_FIX <= len(tokens := each.text.split()) < _WITH_ONE_RARE_WORD
            if each.kind == "gold_patch" and any(map(_is_sign, tokens))
            if any(map(self._is_rare, tokens))
        ]

    @functools.cached_property
    def _passages(self) -> dict[Passage, Instance]:
        """Tests that many tasks share come once."""
        found: dict[Passage, Instance] = {}
        for instance, passage in answers_of(self._instances):
            found.setdefault(passage, instance)
        return found

    @functools.cached_property
    def _answers(self) -> list[_Answer]:
        spelled = functools.cache(_spelled)
        return [
            _Answer(kind, instance, spelled(text), spelled(known) + spelled(instance.statement))
            for (kind, text, known), instance in self._passages.items()
        ]

    @functools.cached_property
    def _test_names(self) -> dict[str, str]:
        return {
            name: instance.id
            for each, instance in self._passages.items()
            if each.kind == "hidden_test"
            for name in _TEST_NAME.findall(each.text)
            if name not in each.known and name not in instance.statement
            if not re.search(rf"{name}\.\w{{1,4}}\b", each.text)  # That is a file.
        }

    @functools.cached_property
    def _triples(self) -> set[int]:
        return {triple for each in self._answers for triple in _triples(each.text.split())}

    @functools.cached_property
    def _common(self) -> set[str]:
        users = defaultdict(set)
        for each in self._answers:
            for word in set(each.text.lower().split()):
                users[word].add(each.instance.repo)
        return _COMMON | {word for word, by in users.items() if len(by) >= _COMMON_REPOSITORIES}


def _tokens(text: str) -> list[str]:
    """Without imports, links and the signs of a diff. A line may end as in a string of JSON."""
    return _TOKEN.findall(_NO_EVIDENCE.sub("", text.replace("\\n", "\n")))


def _spelled(text: str) -> str:
    return f" {' '.join(_tokens(text))} "


def _triples(tokens: Sequence[str]) -> Iterator[int]:
    return map(hash, zip(tokens, tokens[1:], tokens[2:], strict=False))


def _is_sign(token: str) -> bool:
    """Whether it tells code from prose."""
    return "_" in token or not (token.isalnum() or token in ".,")
