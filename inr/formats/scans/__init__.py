"""Volumes from scanners and microscopes."""
