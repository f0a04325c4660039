"""FeatureBench rows."""
