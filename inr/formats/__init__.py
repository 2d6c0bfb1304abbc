"""Signals from files and arrays, and back. This level picks the format; the sub-folders read and write it."""
