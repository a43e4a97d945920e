"""Train, val and test splits that keep duplicates and groups together."""
