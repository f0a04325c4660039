"""The model gateway: an agent's calls leave its sandbox through here, and are metered."""
