description: A picture in a few per cent fewer bytes, with more sweeps
method: patches
solver:
  sweeps: 30
  annealing: 1.3
  patch: 16
  overlap: [4, 1]
  coarse: [16, 8, 0]
  lossless: true
