"""The `evoshard` command."""

import gc
import sys

from evoshard.bugs import logging_bugs
from evoshard.cli import display
from evoshard.cli.app import app
from evoshard.errors import Bug, Refused
from evoshard.files.stored import home
from evoshard.store.layout import Store


def main() -> None:
    # The imports to come make millions of objects that stay; looking through them often is waste.
    gc.set_threshold(50_000, 20, 100)
    try:
        with logging_bugs(Store(home()).error_log, "outside any run"):
            app(prog_name="evoshard")
    except Bug as bug:
        display.problems([str(bug)])
        sys.exit(1)
    except Refused as refusal:
        display.problems(refusal.problems)
        sys.exit(2)
    except OSError as error:
        display.problems([f"{error}. Check the path, its permissions and the free disk space."])
        sys.exit(2)
    finally:
        gc.freeze()
