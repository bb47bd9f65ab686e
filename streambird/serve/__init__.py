"""Serves a job's answers over HTTP: the JSON API, the page, and Prometheus gauges."""
