"""Bare and labelled arrays."""
