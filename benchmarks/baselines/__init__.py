"""The programs that streambird is measured against. Each is a whole command, and none imports streambird."""
