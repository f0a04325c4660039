"""Graphs of agents, as data: their models, their structure and what makes them valid."""
