"""Training canvases. Each is a pure function of the seed and the canvas index."""
