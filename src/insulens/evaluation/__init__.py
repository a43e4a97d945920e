"""Detection matching, metrics, thresholds and evaluation reports."""
