"""Reading what users give us, and writing so that nothing is left half done."""
