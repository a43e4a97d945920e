"""Training configuration: typed recipes and named presets."""
