description: Patch levels on a picture, in closed form (the default)
method: patches
solver:
  sweeps: 5
  patch: 16
  overlap: [4, 1]
  coarse: [16, 8]
  lossless: true
