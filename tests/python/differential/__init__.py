"""Random programs, run by real PyTorch and by the engine."""
