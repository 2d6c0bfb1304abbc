"""The one implementation of each measure, used by training, `inr eval` and the benchmarks."""
