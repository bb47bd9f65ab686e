"""An operator's life: seeded runs of ordinary acts, through the commands, with the answers checked after each.

`life.py` has the law and the steps that every installation has. The other modules add those of one kind of input.
"""
