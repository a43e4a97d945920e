"""Rasterization, shading and compositing of solids of revolution."""
