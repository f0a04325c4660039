"""The search over workflows, as plain ask/tell code that runs no evaluation itself."""
