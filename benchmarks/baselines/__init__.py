"""What streambird is measured against. Each is a whole command that imports none of it."""
