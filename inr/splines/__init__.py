"""Uniform B-splines in one dimension, and the lattices that they span."""
