"""`data check`: dataset statistics, diagnostics and leaks."""
