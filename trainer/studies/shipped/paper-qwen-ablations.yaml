# Run by this project only with tiny models in place of the paper's.
title: The ablations, Qwen2.5-7B
config: paper-qwen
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
    paper: {gsm8k: 86.44, asdiv_aug: 89.85, aqua: 73.49, strategyqa: 64.59}
  Without the residual projector:
    method: cyclecot
    projector: linear
    paper: {gsm8k: 83.16, asdiv_aug: 86.39, aqua: 70.58, strategyqa: 54.49}
  Without both auxiliary losses:
    method: cyclecot
    lambda_align: 0
    lambda_cycle: 0
    paper: {gsm8k: 80.58, asdiv_aug: 86.24, aqua: 69.78, strategyqa: 59.21}
  Without cycle:
    method: cyclecot
    lambda_cycle: 0
    paper: {gsm8k: 83.20, asdiv_aug: 88.15, aqua: 71.80, strategyqa: 62.30}
  Without align:
    method: cyclecot
    lambda_align: 0
    paper: {gsm8k: 84.15, asdiv_aug: 87.40, aqua: 72.10, strategyqa: 61.85}
  CycleCoT with the anchored projector:
    method: cyclecot
    projector: anchored
    learning_rate: 1.0e-3  # the default. The paper's would hardly move the anchors.
