"""Utilities that do not depend on computer vision: errors, files, CSV, threads and progress."""
