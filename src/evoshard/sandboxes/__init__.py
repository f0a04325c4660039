"""Places to run commands: a Docker container, or a temporary folder on this machine."""
