"""Deal groups of weighted items into shards of even weight."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# Times are rounded to this many steps of a shard's share when two shards are dealt again.
_STEPS = 4000
_EVEN_ENOUGH = 1.005


class Piece(NamedTuple):
    """Items of one group that stay together."""

    weight: float
    group: int
    items: tuple[str, ...]


def deal(
    groups: Sequence[Sequence[str]], weights: Mapping[str, float], count: int
) -> list[list[str]]:
    """Give the heaviest group to the lightest shard, then even out what that leaves.

    A group is split only if it alone exceeds a shard's share, or a shard would stay empty.
    Each shard lists its heaviest group first, and the heaviest items first within a group.
    """

    def piece(group: int, items: Sequence[str]) -> Piece:
        ordered = sorted(items, key=lambda item: (-weights[item], item))
        return Piece(sum(weights[item] for item in ordered), group, tuple(ordered))

    pieces = [piece(number, items) for number, items in enumerate(groups)]
    share = _load(pieces) / count
    shards: list[list[Piece]] = []
    while (left := count - len(shards)) > 1:
        heaviest = max(pieces, key=lambda each: each.weight)
        if heaviest.weight <= share and len(pieces) >= left:
            break
        pieces.remove(heaviest)
        spare = sum(len(each.items) for each in pieces) + len(heaviest.items) - (left - 1)
        taken = _fill(heaviest.items, weights, (_load(pieces) + heaviest.weight) / left)[:spare]
        shards.append([piece(heaviest.group, taken)])
        if rest := set(heaviest.items) - set(taken):
            pieces.append(piece(heaviest.group, list(rest)))

    open_shards: list[list[Piece]] = [[] for _ in range(left)]
    for each in sorted(pieces, key=_heaviest_first):
        min(open_shards, key=_load).append(each)
    counting = set(weights.values()) == {1}
    _even_out(open_shards, 1 if counting else share / _STEPS, 1 if counting else _EVEN_ENOUGH)
    return [
        [item for each in sorted(shard, key=_heaviest_first) for item in each.items]
        for shard in shards + open_shards
    ]


def _fill(items: Sequence[str], weights: Mapping[str, float], target: float) -> list[str]:
    """Take each item, heaviest first, that brings the total nearer to the target."""
    taken, total = [items[0]], weights[items[0]]
    for item in items[1:]:
        if total + weights[item] / 2 <= target:
            taken.append(item)
            total += weights[item]
    return taken


def _even_out(shards: list[list[Piece]], step: float, tolerance: float) -> None:
    """Deal pairs of shards again, exactly, for as long as that narrows a gap."""
    mean = sum(map(_load, shards)) / len(shards)
    for _ in range(20 * len(shards)):
        shards_by_load = sorted(shards, key=_load)
        lightest, heaviest = shards_by_load[0], shards_by_load[-1]
        if _load(heaviest) <= mean * tolerance:
            return
        pairs = itertools.chain(
            ((heaviest, other) for other in shards_by_load[:-1][:16]),
            ((other, lightest) for other in reversed(shards_by_load[1:-1][-16:])),
        )
        if not any(_redeal(heavy, light, step) for heavy, light in pairs):
            return


def _redeal(heavy: list[Piece], light: list[Piece], step: float) -> bool:
    """Split the pieces of two shards as evenly as can be, by subset sums. True if it helped."""
    if _load(heavy) - _load(light) <= step:
        return False
    pieces = sorted(heavy + light, key=_heaviest_first)
    sizes = [round(each.weight / step) for each in pieces]
    # Bit n of sums[i] says that some of the first i pieces add up to n.
    sums = list(itertools.accumulate(sizes, lambda bits, size: bits | bits << size, initial=1))
    goal = (sums[-1] & (2 << sum(sizes) // 2) - 1).bit_length() - 1
    first: list[Piece] = []
    second: list[Piece] = []
    for index in reversed(range(len(pieces))):
        if sums[index] >> goal & 1:
            second.append(pieces[index])
        else:
            first.append(pieces[index])
            goal -= sizes[index]
    if max(_load(first), _load(second)) > _load(heavy) - step / 2:
        return False
    heavy[:], light[:] = second, first
    return True


def _load(pieces: Sequence[Piece]) -> float:
    return sum(each.weight for each in pieces)


def _heaviest_first(piece: Piece) -> tuple[float, int]:
    return -piece.weight, piece.group
