"""Scores to bouts, by one rule, and their summaries."""
