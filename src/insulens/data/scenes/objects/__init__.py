"""The objects in a synthetic scene: insulators, defects, structures and backgrounds."""
