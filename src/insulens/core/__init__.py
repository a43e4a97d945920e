"""Core types and geometry: boxes, detections, views, suppression and the model card."""
