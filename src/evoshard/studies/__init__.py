"""A study: its settings, its folder, and the evaluation of what the search asks for."""
