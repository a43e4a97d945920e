"""Ablation and comparison studies that reproduce the tables of the papers."""
