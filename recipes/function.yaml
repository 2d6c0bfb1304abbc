description: A function of up to 8 coordinates, as global terms from few evaluations
method: interpolation
function:
  evaluations: 20000000
  checks: 32768
