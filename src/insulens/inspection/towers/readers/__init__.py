"""Readers that turn each register format into layers of unparsed rows."""
