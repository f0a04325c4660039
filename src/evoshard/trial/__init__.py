"""One trial: a TrialConfig goes in, and a TrialResult comes out. Start reading at lifecycle.py."""
