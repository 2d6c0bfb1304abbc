description: One global layer and a residual MLP on a picture, by gradient descent
method: gradient
model:
  budget: 128000
  residual: true
  hidden: [64, 64]
train:
  steps: 8000
  batch: 9216
  normalise: true
  clip: 1.0
