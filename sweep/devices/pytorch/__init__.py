"""The devices that run through PyTorch."""
