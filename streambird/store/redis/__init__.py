"""The store on Redis: a single server, Sentinel or Cluster."""
