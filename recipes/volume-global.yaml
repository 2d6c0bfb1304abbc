description: One global layer on a volume, by gradient descent
method: gradient
model:
  budget: 100000
  residual: false
  hidden: [64, 64]
train:
  steps: 3000
  batch: 110592
  normalise: true
  clip: 1.0
