"""The ledger: a few numbers for every iteration, and what became of each gradient. It needs no op to be recorded."""
