"""What an agent is told to do, by its role."""

EDITING_ROLES = frozenset({"builder", "refiner"})

PROMPTS = {
    "researcher": (
        "Find the cause of the issue. Reproduce it if you can, and follow it through the code. "
        "Report the files and lines at fault, why they give this behaviour, which other callers "
        "depend on them, and the command that runs the nearest existing tests."
    ),
    "strategist": (
        "Plan the fix. Weigh the ways of solving the issue against the code's own conventions, "
        "and choose the smallest that removes the cause. Report the steps in order, each with its "
        "file and function, and the edge cases that the result has to handle."
    ),
    "builder": (
        "Resolve the issue by changing the source code. Reproduce it first, fix the cause and not "
        "just the example, and keep all other behaviour as it is. Run the nearest existing tests. "
        "Leave tests and their configuration alone, and delete your scratch files. "
        "Report what you changed and why."
    ),
    "health_checker": (
        "Check the change that `git diff` shows. Run the example from the issue and the existing "
        "tests nearest to the changed code. Report each command with its result, and quote every "
        "failure. Say which failures the change caused and which were there before."
    ),
    "code_reviewer": (
        "Review the change that `git diff` shows against the issue. Look for requirements that it "
        "misses, callers that it breaks, and edits that have nothing to do with the issue. "
        "Report each defect with its file and line, the worst first, or say that you found none."
    ),
    "adversarial_tester": (
        "Try to break the change that `git diff` shows. Run it on boundary values, empty and "
        "unusual input, and the neighbours of the issue's example. Report each input that goes "
        "wrong, with what you expected and what you got, or say that it held."
    ),
    "failure_analyst": (
        "Explain what still fails. Run the issue's example and the nearest tests, read each "
        "traceback, and tell causes from symptoms. Report the file and line behind each failure, "
        "and what has to change there."
    ),
    "refiner": (
        "Improve the change that `git diff` shows. Mend what the notes and the tests hold against "
        "it, and take out whatever the issue does not need. Keep what works, leave tests and their "
        "configuration alone, and run the nearest tests again. Report what you changed."
    ),
    "archivist": (
        "Sum up the work so far for whoever goes on with it. Report what was learned about the "
        "code, what was tried, and what is still open, in a few lines."
    ),
    "skill_reviewer": (
        "Review how the work was done. Compare the notes with the state of the repository, and "
        "report each claim that was never checked and each step that was skipped."
    ),
    "ceo": (
        "Judge whether the work so far serves the issue. Trust what you can see in the repository "
        "over what the notes claim. Report what is done, and the most important thing that is not."
    ),
}

GATE_PROMPT = (
    "Decide whether the change that `git diff` shows resolves the issue without breaking anything. "
    "Go by evidence, and run a check yourself where the notes give none."
)

GATE_ANSWERS = (
    "End your answer with one of these lines:\n"
    "PROCEED\n"
    "RELOOP: what has to be done differently\n"
    "HALT: why more work cannot help"
)

# For a task from which no patch is collected.
IN_PLACE_BUILDER = (
    "Carry out the task below on this machine. Check your work, and report what you did."
)
IN_PLACE = (
    "The state in which this machine is left is the result, with whatever still runs on it. "
    "There may be no git repository: look at the files themselves."
)
