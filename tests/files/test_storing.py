from pathlib import Path

import pytest

from evoshard import Refused
from evoshard.agents.base import Rollout
from evoshard.files import atomic
from tests.support import write


def test_a_failed_write_leaves_the_old_file_and_no_draft():
    path = write("folder/file", "old")
    with pytest.raises(OSError, match="full"), atomic.replacing(path) as file:
        file.write(b"new")
        raise OSError("full")
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


def test_the_loser_of_a_race_for_a_folder_changes_nothing():
    out = Path("parent/out")
    with pytest.raises(atomic.FolderTaken), atomic.new_folder(out) as slow:
        write(slow / "file", "slow")
        with atomic.new_folder(out) as quick:
            write(quick / "file", "quick")
    assert list(out.parent.iterdir()) == [out]
    assert (out / "file").read_text() == "quick"


def test_every_byte_of_a_patch_is_stored():
    Rollout(patch=bytes(range(256))).save(Path("rollout.json"))
    assert Rollout.load(Path("rollout.json")).patch == bytes(range(256))


@pytest.mark.parametrize("rest", ['"patch": ""', '"renamed": 1'])
def test_a_newer_format_is_refused_and_not_taken_for_damage(rest):
    with pytest.raises(Refused, match="Upgrade evoshard"):
        Rollout.load_if_whole(write("rollout.json", f'{{"format_version": 99, {rest}}}'))
