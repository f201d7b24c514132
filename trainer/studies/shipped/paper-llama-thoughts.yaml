# Run by this project only with tiny models in place of the paper's.
title: The number of thoughts, Llama-3.1-8B
notes: >-
  The paper finds the best accuracy at 1 to 4 thoughts, and a time for each answer that is flat up to 5 and then grows.
config: paper-llama
seeds: [0, 1, 2]
datasets: [gsm8k]
baseline: CycleCoT, num_thoughts 4
methods:
  CycleCoT:
    method: cyclecot
    num_thoughts: [1, 2, 3, 4, 5, 6, 8, 16, 32]
  CycleCoT with the anchored projector:
    method: cyclecot
    projector: anchored
    learning_rate: 1.0e-3  # the default. The paper's would hardly move the anchors.
