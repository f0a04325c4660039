"""The demo agent: program repair by trying small edits until the visible tests pass.

Run `python -m repair` in a repository, with the folder that holds this package on PYTHONPATH.
It needs Python 3.9 or later and nothing else. What it prints is its note for later nodes.

EVOSHARD_STATEMENT  A text file with the issue and the notes of earlier nodes.
EVOSHARD_ROLE       What to do; see `roles.py`. The default is builder.
EVOSHARD_MAX_STEPS  The most edits to try. The default is 150.
EVOSHARD_TOOLS      The kinds of edit to try, with commas between; see `edits.py`. The default
                    is all of them.
"""
