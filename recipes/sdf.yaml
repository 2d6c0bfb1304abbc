description: A shape's signed distances, to a tolerance or as accurate as a budget allows
method: sdf
train:
  batch: 16384
  normalise: true
  clip: 1.0
