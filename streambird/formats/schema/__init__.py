"""This package models an event's fields and types, and converts text, numbers and Python values to those types."""
