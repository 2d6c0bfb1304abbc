description: A shape's signed distances in the fewest bytes, by a fit that counts bits
method: gradient
model:
  budget: 100000
shape:
  compact: true
train:
  steps: 4000
  batch: 16384
  clip: 1.0
