"""The formats of a single message or line: JSON, Avro, Protobuf and logs."""
