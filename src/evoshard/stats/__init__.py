"""Statistics on plain numbers: rates, paired tests, sample sizes and stopping."""
