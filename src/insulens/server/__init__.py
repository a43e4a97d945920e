"""The HTTP detection service and the browser application."""
