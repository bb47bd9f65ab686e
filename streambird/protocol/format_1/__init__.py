"""All that knows storage format 1, which version 0.3.0 and earlier wrote."""
