"""Signs that a failure of the tests was the machine's doing, and not the patch's.

A patch can print any of these words. So they never change a score, and never earn a retry.
"""

import os
import re
from signal import Signals

OVERLOAD = 1.5
"""Past this load for each core, a timeout says little about the patch."""

# A crash, such as SIGSEGV or SIGABRT, comes from the code under test.
_SENT_FROM_OUTSIDE = (
    *(Signals.SIGHUP, Signals.SIGINT, Signals.SIGQUIT, Signals.SIGKILL, Signals.SIGTERM),
    *(Signals.SIGXCPU, Signals.SIGXFSZ),
)
_OUTAGES = (
    # The network, in the words of the C library, curl, apt, pip, conda, npm, Maven and Cargo.
    *("Temporary failure in name resolution", "Name or service not known"),
    *("Network is unreachable", "Could not resolve host", "Could not resolve proxy"),
    *("Temporary failure resolving", "Retrying (Retry(total=0", "ReadTimeoutError"),
    *("HTTP error 429", "HTTP error 50", "(from versions: none)", "CondaHTTPError", "EAI_AGAIN"),
    *("Could not transfer artifact", "spurious network error"),
    *("No space left on device", "Cannot allocate memory", "fork: Resource temporarily"),
    # A child that was killed, in the words of sh, bash, make, gcc, tox and Python.
    *("\nKilled\n", " Killed    ", "] Killed\n", "] Error 137\n", "Killed signal terminated"),
    *(": exit -9 ", "exited with code -9", "died with <Signals.SIGKILL"),
)
_COUNT_OF_TESTS = re.compile(r"\b[1-9]\d* (pass|fail)(ed|ing)\b|^Ran [1-9]\d* tests? in ", re.M)
_HUNK = re.compile(r"\n@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@.*")
_HUNK_LINE = re.compile(r"\n([-+ \\]).*")


def killer(exit_code: int | None) -> str | None:
    """The name of the signal with which something else ended a command, if one did."""
    return next((s.name for s in _SENT_FROM_OUTSIDE if exit_code in (-s, 128 + s)), None)


def outage(log: str) -> str | None:
    """The words in which a log tells of a failing network or machine, if it does."""
    text = f"\n{without_diffs(log)}\n"
    return next((words.strip("\n :]") for words in _OUTAGES if words in text), None)


def counts_tests(log: str) -> bool:
    """Whether a test runner got as far as its summary."""
    return bool(_COUNT_OF_TESTS.search(log))


def without_diffs(log: str) -> str:
    """SWE-bench's scripts print the patch and the last commit, whose words prove nothing."""
    kept, end = [], 0
    for hunk in _HUNK.finditer(log):
        kept.append(log[end : hunk.start()])
        end, old, new = hunk.end(), int(hunk[1] or 1), int(hunk[2] or 1)
        while (old > 0 or new > 0) and (line := _HUNK_LINE.match(log, end)):
            end, old, new = line.end(), old - (line[1] in " -"), new - (line[1] in " +")
    return "".join([*kept, log[end:]])


def machine_load(seconds: float) -> float:
    """This machine's load for each core: the highest of its averages within the last `seconds`."""
    averages = zip(os.getloadavg(), (0, 300, 900), strict=True)
    return round(max(load for load, span in averages if span <= seconds) / (os.cpu_count() or 1), 2)


def is_overload(load: float | None) -> bool:
    return load is not None and load > OVERLOAD
