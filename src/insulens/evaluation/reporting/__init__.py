"""Evaluation results as Markdown, CSV, LaTeX and plots."""
