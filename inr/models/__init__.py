"""Frames, and models as plain arrays."""
