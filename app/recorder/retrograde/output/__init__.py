"""The file on disk. Nothing here imports PyTorch."""
