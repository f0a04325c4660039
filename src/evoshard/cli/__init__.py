"""The `evoshard` command."""

import gc
import sys

from evoshard.bugs import logging_bugs
from evoshard.cli import display
from evoshard.cli.app import app
from evoshard.errors import EvoshardError, Refused
from evoshard.files.stored import home
from evoshard.progress import listening
from evoshard.store.layout import Store


def main() -> None:
    """Run a command. Its notices go to standard error, and its errors become an exit status."""
    # The imports to come make millions of objects that stay; looking through them often is waste.
    gc.set_threshold(50_000, 20, 100)
    try:
        with logging_bugs(Store(home()).error_log, "outside any run"), listening(display.Notices()):
            app(prog_name="evoshard")
    except Refused as refusal:
        display.problems(refusal.problems)
        sys.exit(2)
    except EvoshardError as error:
        display.problems([str(error)])
        sys.exit(1)
    except OSError as error:
        display.problems([f"{error}. Check the path, its permissions and the free disk space."])
        sys.exit(2)
    finally:
        gc.freeze()
