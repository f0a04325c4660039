"""Reads the log and the trajectory that a record points to, or says why that cannot be done."""

import os
from pathlib import Path

from evoshard.errors import Refused
from evoshard.files.text import uncoloured
from evoshard.reports.wording import one_line
from evoshard.runs.own_files import Foreign, own_file
from evoshard.store.files import File
from evoshard.trial.records import Record
from evoshard.workflows.trace import Message, Trajectory


class Unreadable(Refused):
    """Its message says why, and has no path but the record's own."""


def file_at(folder: Path, stored: str) -> File:
    """The file at a record's path. Raises Unreadable unless it is the folder's own."""
    shown = one_line(stored, 300)
    try:
        stored_file = own_file(folder, stored)
    except Foreign:
        raise Unreadable(f"{shown} lies outside this folder, so it is not read.") from None
    if not stored_file:
        hint = " A merge needs its parts where they were." if stored.startswith("../") else ""
        raise Unreadable(f"{shown} is missing.{hint}")
    return stored_file


def size_of(folder: Path, stored: str | None) -> int:
    """In bytes; 0 for what cannot be read."""
    try:
        return file_at(folder, stored).size() if stored else 0
    except (Unreadable, OSError):
        return 0


def read_messages(folder: Path, stored: str) -> tuple[Message, ...]:
    stored_file = file_at(folder, stored)
    try:
        return stored_file.load(Trajectory).messages
    except (Refused, OSError):
        raise Unreadable(f"{one_line(stored, 300)} is damaged, or cannot be read.") from None


def read_log(folder: Path, stored: str, most: int | None = None) -> str:
    """The log, or the lines in its last `most` bytes."""
    stored_file = file_at(folder, stored)
    try:
        with stored_file.open() as file:
            skipped = 0 if most is None else max(0, stored_file.size() - most)
            file.seek(skipped)
            text = uncoloured(file.read().decode(errors="replace"))
    except OSError:
        raise Unreadable(f"{one_line(stored, 300)} cannot be read.") from None
    if not skipped:
        return text
    return "[the start is left out]\n" + (text.partition("\n")[2] or text)


def read_record(folder: Path, file: File) -> Record | None:
    try:
        return file_at(folder, os.path.relpath(file.path, folder)).find(Record)
    except Unreadable:
        return None
