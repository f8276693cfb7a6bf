"""Commands that measure the figures in docs/. Run each with `python -m`."""
