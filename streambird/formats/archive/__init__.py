"""This package works out which Kafka offsets the files of an archive hold, from the receipts in their footers."""
