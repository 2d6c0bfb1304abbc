"""The parts of `tools/bench.py`, which `parts.py` lists, and what they share."""
