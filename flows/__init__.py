"""Prefect flows. Importing this package does not import Prefect; importing a flow does."""
