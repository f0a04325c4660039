"""Keep a page small: long texts share a fixed room, and what is cut is said."""

from collections import deque
from collections.abc import Sequence

from evoshard.agents.briefs import shortened
from evoshard.errors import counted
from evoshard.workflows.trace import Message

# A message cut shorter than this tells nothing, so whole messages are dropped instead.
_LEAST_TEXT = 400
_HEADING = 40


def fair_share(sizes: Sequence[int], room: int) -> int | None:
    """The largest cap under which the sizes fit into the room. None if they fit uncapped."""
    for taken, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - taken)
        if size > share:
            return share
        room -= size
    return None


def trimmed(text: str, most: int | None) -> str:
    """With its middle left out."""
    return text if most is None else shortened(text, max(most, _LEAST_TEXT))


def trimmed_messages(messages: Sequence[Message], room: int | None) -> list[Message]:
    """Long messages are cut first. Then those in the middle go, as the ends tell the most."""
    if room is None:
        return list(messages)
    kept = deque(messages)
    head: list[Message] = []
    tail: list[Message] = []
    left = room
    while kept:
        at_start = len(head) * 2 <= len(tail)
        left -= min(len(kept[0 if at_start else -1].text), _LEAST_TEXT) + _HEADING
        if left < 0 and tail:
            break
        (head if at_start else tail).append(kept.popleft() if at_start else kept.pop())
    sizes = [len(each.text) for each in head + tail]
    share = fair_share(sizes, max(0, room - _HEADING * len(sizes)))
    gap = [Message(role="", text=f"[{counted(len(kept), 'message')} left out]")] if kept else []
    return [
        Message(node=each.node, role=each.role, text=trimmed(each.text, share))
        for each in (*head, *gap, *reversed(tail))
    ]
