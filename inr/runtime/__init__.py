"""What all other code needs of the machine: compiled kernels, threads, memory and files."""
