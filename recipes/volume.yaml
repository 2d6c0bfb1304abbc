description: Patch levels on a volume, in closed form (the default)
method: patches
solver:
  sweeps: 5
  patch: 16
  overlap: [3]
  wide_overlap: 5
  coarse: [0, 8]
  lossless: true
