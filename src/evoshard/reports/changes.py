"""How the nodes of one workflow differ from those of another."""

import difflib
import json
import re
from typing import Any, Literal, NamedTuple

from evoshard.workflows.canonical import prompt_of
from evoshard.workflows.nodes import AgentNode, GateNode, Node
from evoshard.workflows.roles import GATE_PROMPT, PROMPTS
from evoshard.workflows.workflow import Workflow

# difflib takes quadratic time.
_MOST_WORDS = 4000


class TextSpan(NamedTuple):
    tag: Literal["span", "ins", "del"]
    text: str


class NodeChange(NamedTuple):
    node: str
    kind: Literal["added", "removed", "changed"]
    fields: dict[str, list[TextSpan]]


def node_changes(old: Workflow, new: Workflow) -> list[NodeChange]:
    changes = []
    for name in {**new.nodes, **old.nodes}:
        before, after = (_settings(each.nodes.get(name)) for each in (old, new))
        fields = {
            field: _word_diff(before.get(field, ""), after.get(field, ""))
            for field in {**after, **before}
            if before.get(field) != after.get(field)
        }
        if name not in new.nodes:
            changes.append(NodeChange(name, "removed", {}))
        elif name not in old.nodes:
            changes.append(NodeChange(name, "added", _introduced(after)))
        elif fields:
            changes.append(NodeChange(name, "changed", fields))
    return changes


def _introduced(settings: dict[str, str]) -> dict[str, list[TextSpan]]:
    """A new node's prompt is set against the one that it would have had by default."""
    fields = {field: [TextSpan("span", text)] for field, text in settings.items()}
    if prompt := settings.get("prompt"):
        usual = PROMPTS.get(settings["role"], "") if "role" in settings else GATE_PROMPT
        same = [TextSpan("span", "the default")]
        fields["prompt"] = same if prompt == usual else _word_diff(usual, prompt)
    return fields


def _settings(node: Node | None) -> dict[str, str]:
    """What is set, in words. The prompt is the one in effect, which may be the role's own."""
    if node is None:
        return {}
    values = node.model_dump(mode="json", exclude_defaults=True)
    for field in ("_type", "id", "prompt_template", "gate_prompt"):
        values.pop(field, None)
    if isinstance(node, AgentNode) or (
        isinstance(node, GateNode) and node.evaluator_type == "agent"
    ):
        values["prompt"] = prompt_of(node)
    return {field: _text(value) for field, value in values.items()}


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _word_diff(before: str, after: str) -> list[TextSpan]:
    old, new = (re.findall(r"\s*\S+|\s+", text) for text in (before, after))
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=len(old) + len(new) > _MOST_WORDS)
    pieces = []
    # Chance matches of small words would shred a text that was written anew.
    if matcher.ratio() < 0.4:
        gap = " " if before and after else ""
        pieces += [TextSpan("del", before), TextSpan("span", gap), TextSpan("ins", after)]
    else:
        for operation, a, b, c, d in matcher.get_opcodes():
            if operation == "equal":
                pieces.append(TextSpan("span", "".join(old[a:b])))
            else:
                pieces += [TextSpan("del", "".join(old[a:b])), TextSpan("ins", "".join(new[c:d]))]
    return [piece for piece in pieces if piece.text]
