"""Aggregation of observations and decisions into findings and photo and site statuses."""
