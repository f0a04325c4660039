"""The operators that change a workflow, and the draft that they work on."""
