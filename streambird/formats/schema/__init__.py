"""An event's fields and their types, and how text, numbers and Python values become those types."""
