"""This package holds the formats of a single message or line: JSON, Avro, Protobuf and logs."""
