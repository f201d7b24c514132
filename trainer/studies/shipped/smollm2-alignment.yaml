title: Alignment with and without the cycle term on SVAMP, SmolLM2 135M + 360M
notes: >-
  The paper's changes are for its own models. It gives one for each measure, and does not say between which vectors.
config: smollm2-svamp
datasets: [svamp]
alignment: true
methods:
  Without cycle:
    method: cyclecot
    lambda_cycle: 0
  CycleCoT:
    paper: {distance: -69.3, mse: -90.1, cosine: 19.1}
