"""The application of `insulens app`: a directory of inspections, their runs and their reviews."""
