"""Image quality metrics, and the rules that decide whether a photo can be reported as clear."""
