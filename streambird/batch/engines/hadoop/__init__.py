"""The engine on Hadoop Streaming."""
