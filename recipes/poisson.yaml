description: Solve a Poisson equation from its weak form; needs no input
method: poisson
model:
  kind: separable
  degree: 3
  residual: false
pde:
  dims: 2
  boundary: mask
  tolerance: 1.0e-7
train:
  steps: 100
