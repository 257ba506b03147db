"""The ways into PyTorch: the tap, patches, schemas and nodes. Nothing here knows of a recording."""
