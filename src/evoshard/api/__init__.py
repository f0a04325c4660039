"""Every command, as a function. Each raises Refused for bad input, before any work."""
