"""Runs, comparisons and studies as HTML pages."""
