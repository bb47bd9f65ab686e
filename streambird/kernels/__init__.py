"""The kernels are loops over bytes that NumPy cannot express, written in plain Python and run as machine code."""
