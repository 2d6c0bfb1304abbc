"""Implicit neural representations from separable splines."""
