"""Drawn footage, and the demo that runs on it."""
