"""Statistics on plain numbers: rates, the paired test and sample sizes. It reads no files."""
