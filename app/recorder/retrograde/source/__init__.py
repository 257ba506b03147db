"""The user's Python: stacks, source text and imports. Nothing here imports PyTorch."""
