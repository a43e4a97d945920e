"""Inference: the `Detector`, its modes (whole, tiles, zoom) and the backends that run a model."""
