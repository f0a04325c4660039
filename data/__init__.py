"""Files that ship with evoshard."""

from pathlib import Path

DEMO = Path(__file__).parent / "demo"
