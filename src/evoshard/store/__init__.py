"""The only code that knows where the files of a run or a study lie, and that touches them."""
