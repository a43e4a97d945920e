"""Grad-CAM visualizations, image grids and loss plots."""
