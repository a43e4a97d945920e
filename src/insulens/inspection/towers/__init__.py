"""Tower registers, and the assignment of photos to towers or sites."""
