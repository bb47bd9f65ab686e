"""This package finds files, and cuts each kind of file into blocks of whole records."""
