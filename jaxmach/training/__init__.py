"""From the rows of a table to a model."""
