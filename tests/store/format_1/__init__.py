"""A store as format 1 writes it. Every later version must read it, so the dump is never made again."""
