"""The stored state of an inspection: observations, review decisions and crop images."""
