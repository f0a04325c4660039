"""Benchmarks: their instances, and how each is set up, tested and graded."""
