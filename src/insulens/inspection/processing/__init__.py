"""Inference on the input files, in a local thread pool or on a Ray cluster."""
