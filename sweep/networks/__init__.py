"""Whole models: running them on devices, and checking their convolutions on the real tensors."""
