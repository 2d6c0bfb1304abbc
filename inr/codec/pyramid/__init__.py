"""A shape's sparse pyramid of B-splines."""
