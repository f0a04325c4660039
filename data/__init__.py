"""Files that ship with evoshard."""

from pathlib import Path

DEMO = Path(__file__).parent / "demo"
REPAIR = Path(__file__).parent / "repair"
SEED_WORKFLOW = Path(__file__).parent / "workflows" / "seed.yaml"
