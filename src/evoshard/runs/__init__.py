"""Runs: their configuration, plan, folder and records, and how they are merged."""
