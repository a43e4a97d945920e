"""Box regression losses, target assignment and the training criterion."""
