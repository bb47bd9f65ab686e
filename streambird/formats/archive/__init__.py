"""The offsets that the files of an archive account for."""
