"""What `serve` and the deployed flows are made of."""
