"""Whether one run is better than another, and the ranking of many."""
