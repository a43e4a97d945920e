"""Ablation studies, model comparisons and figures."""
