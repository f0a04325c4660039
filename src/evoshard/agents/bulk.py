"""Which of an agent's new files to give up when its patch is too large."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

_HEADER_BYTES = 400
"""About what a file costs in a patch besides its content."""
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")

_Parts = tuple[str, ...]


def choose_bulk(
    new: Mapping[bytes, int], old: Collection[bytes], room: int
) -> dict[str, list[bytes]]:
    """Groups of the new files, each under a name for the user, without which the rest fit.

    Installed packages go first, and then wherever most of the weight lies. `new` has the sizes.
    """
    parts = {path: tuple(os.fsdecode(path).split("/")) for path in new}
    old_folders = {f.parts for path in old for f in PurePosixPath(os.fsdecode(path)).parents}
    installed = {
        each[: depth + (name == "node_modules")]
        for each in parts.values()
        for depth, name in enumerate(each)
        if name == "node_modules" or name in _ENVIRONMENT_MARKS
    } - old_folders

    def weight(paths: list[bytes]) -> int:
        return sum(new[path] + _HEADER_BYTES for path in paths)

    def heaviest(folder: _Parts, paths: list[bytes]) -> tuple[str, list[bytes]]:
        groups, depth = defaultdict(list), len(folder)
        for path in paths:
            name = parts[path][depth]
            if len(parts[path]) > depth + 1:
                name += "/"
            elif new[path] < room // 4 and (suffix := PurePosixPath(name).suffix):
                name = f"*{suffix}"
            elif new[path] < room // 4:
                name = "*"
            groups[name].append(path)
        name, group = max(groups.items(), key=lambda item: weight(item[1]))
        if folder not in old_folders and folder and 2 * weight(group) <= weight(paths):
            return "/".join(folder) + "/", paths
        if name.endswith("/"):
            return heaviest((*folder, name[:-1]), group)
        return "/".join((*folder, name)), group

    bulk, rest = defaultdict[str, list[bytes]](list), list[bytes]()
    for path, each in parts.items():
        home = next((each[:n] for n in range(1, len(each)) if each[:n] in installed), None)
        (bulk["/".join(home) + "/"] if home else rest).append(path)
    while weight(rest) > room:
        name, group = heaviest((), rest)
        bulk[name] += group
        rest = sorted(set(rest) - set(group))
    return {os.fsencode(name).decode(errors="replace"): group for name, group in bulk.items()}
