"""What a stream writes: the commit, and the positions and rejects that move with it."""
