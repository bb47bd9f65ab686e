"""What does the MapReduce: this machine's cores, Spark or Hadoop."""
