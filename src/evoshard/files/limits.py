"""How large a user's file may be. docs/files.md states each of these."""

MAX_FILE_BYTES = 1 << 30
MAX_UNPACKED_BYTES = 4 << 30
"""Of a Parquet table."""
MAX_ROWS = 1_000_000
MAX_SETTINGS_BYTES = 16 << 20
MAX_VALUES = 1_000_000
"""In a file of settings. Here and in the next, an alias counts as all that it stands for."""
MAX_EXPANDED_CHARACTERS = 64 << 20
MAX_DEPTH = 100
MAX_PATCH_BYTES = 64 << 20

TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"


def is_too_deep(value: object) -> bool:
    """For what JSON gives: a tree, in which no part is shared."""
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for each in level
            if isinstance(each, dict | list)
            for child in (each.values() if isinstance(each, dict) else each)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return False
    return True


def size(count: int) -> str:
    """A limit in bytes, in words."""
    return f"{count >> 30} GiB" if count >= 1 << 30 else f"{count / (1 << 20):g} MiB"
