"""Near-duplicate detection, and leakage between splits."""
