"""Prefect tasks. Each adds retries and visibility to a plain function of the library."""
