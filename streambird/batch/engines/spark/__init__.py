"""The engine on Apache Spark. Its tasks are the local engine's own map and reduce, and Spark does all between."""
