"""Whatever turns a task into a patch."""
