"""Turns events into the JSON objects of the format."""
