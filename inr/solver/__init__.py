"""Fitting a grid in closed form, by alternating least squares on patches."""
