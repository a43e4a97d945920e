"""Datasets: label formats, splitting, validation, augmentation, weather and synthetic scenes."""
