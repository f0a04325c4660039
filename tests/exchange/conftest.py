import pytest

from tests.exchange.support import row
from tests.support import write_lines


@pytest.fixture
def tasks():
    return write_lines("tasks.jsonl", map(row, "abcdef"))
