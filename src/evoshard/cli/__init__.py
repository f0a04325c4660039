"""The `evoshard` command."""

import gc
import sys

from evoshard.cli import display
from evoshard.cli.app import app
from evoshard.errors import Refused


def main() -> None:
    # The imports to come make millions of objects that stay; looking through them often is waste.
    gc.set_threshold(50_000, 20, 100)
    try:
        app(prog_name="evoshard")
    except Refused as refusal:
        display.problems(refusal.problems)
        sys.exit(2)
    except OSError as error:
        display.problems([f"{error}. Check the path, its permissions and the free disk space."])
        sys.exit(2)
    finally:
        gc.freeze()
