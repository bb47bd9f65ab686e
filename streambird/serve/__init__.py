"""Reading a job's answers from a store."""
