description: A volume in up to a few per cent fewer bytes, with more sweeps
method: patches
solver:
  sweeps: 30
  annealing: 1.3
  patch: 16
  overlap: [3]
  wide_overlap: 5
  coarse: [0, 8, 16]
  lossless: true
