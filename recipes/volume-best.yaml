description: The fewest bytes for a volume, with more sweeps
method: patches
solver:
  sweeps: 30
  annealing: 1.3
  patch: 16
  overlap: [3]
  wide_overlap: 5
  coarse: [0, 8, 16]
  lossless: true
