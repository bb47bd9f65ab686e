"""Finds files, and cuts each kind into blocks of whole records."""
