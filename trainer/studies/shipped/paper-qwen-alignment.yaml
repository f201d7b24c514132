# Run by this project only with tiny models in place of the paper's.
title: Alignment with and without the cycle term, Qwen2.5-7B
notes: >-
  The paper gives one change for each measure, and does not say between which vectors. It stands beside all three pairs.
config: paper-qwen
seeds: [0, 1, 2]
datasets: [gsm8k]
alignment: true
baseline: Without cycle
methods:
  Without cycle:
    method: cyclecot
    lambda_cycle: 0
    paper: {gsm8k: 83.20}
  CycleCoT:
    method: cyclecot
    paper: {gsm8k: 86.44, distance: -69.3, mse: -90.1, cosine: 19.1}
  CycleCoT with the anchored projector:
    method: cyclecot
    projector: anchored
    learning_rate: 1.0e-3  # the default. The paper's would hardly move the anchors.
