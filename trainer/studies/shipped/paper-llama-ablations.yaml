# Run by this project only with tiny models in place of the paper's.
title: The ablations, Llama-3.1-8B
config: paper-llama
seeds: [0, 1, 2]
datasets:
  - gsm8k
  - asdiv_aug
  - {train: aqua, settings: {per_device_train_batch_size: 4}}
  - strategyqa
baseline: CycleCoT
methods:
  CycleCoT:
    method: cyclecot
    paper: {gsm8k: 85.37, asdiv_aug: 87.67, aqua: 56.29, strategyqa: 67.78}
  Without the residual projector:
    method: cyclecot
    projector: linear
    paper: {gsm8k: 81.96, asdiv_aug: 86.08, aqua: 54.63, strategyqa: 67.93}
  Without both auxiliary losses:
    method: cyclecot
    lambda_align: 0
    lambda_cycle: 0
    paper: {gsm8k: 80.20, asdiv_aug: 86.27, aqua: 52.21, strategyqa: 55.10}
  Without cycle:
    method: cyclecot
    lambda_cycle: 0
  Without align:
    method: cyclecot
    lambda_align: 0
  CycleCoT with the anchored projector:
    method: cyclecot
    projector: anchored
    learning_rate: 1.0e-3  # the default. The paper's would hardly move the anchors.
