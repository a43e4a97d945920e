"""The inspection pipeline: turns the photos of a flight into findings, reports and a review."""
