"""One observer for each part of PyTorch. Each turns what it sees into events."""
