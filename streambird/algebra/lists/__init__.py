"""Values whose state is a list of items."""
