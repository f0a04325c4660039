"""Programs that are installed once on this machine, and mounted in every sandbox."""
