description: A shape's signed distances, as accurate as a budget of parameters allows
method: sdf
model:
  budget: 100000
  residual: false
train:
  steps: 4000
  batch: 16384
  normalise: true
  clip: 1.0
