"""An engine carries out the MapReduce, on this machine's cores, Spark or Hadoop."""
