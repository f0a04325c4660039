"""Prefect tasks. Each adds retries and visibility to a plain function of the library.

The run's folder says what is done, so none persists its result. That turns Prefect's cache off too.
"""
