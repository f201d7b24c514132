# Run by this project only with tiny models in place of the paper's.
title: Transfer between AQuA and ASDiv-Aug, Llama-3.1-8B
config: paper-llama
seeds: [0, 1, 2]
datasets:
  - {train: asdiv_aug, test: [asdiv_aug, aqua]}
  - {train: aqua, test: [asdiv_aug, aqua], settings: {per_device_train_batch_size: 4}}
baseline: Zero-shot
methods:
  Zero-shot:
    method: zero_shot
    paper: {asdiv_aug: 86.84, aqua: 54.85}
  CycleCoT:
    method: cyclecot
    paper: {asdiv_aug: 87.67, aqua: 56.29, aqua from asdiv_aug: 56.07, asdiv_aug from aqua: 87.19}
  CycleCoT with the anchored projector:
    method: cyclecot
    projector: anchored
    learning_rate: 1.0e-3  # the default. The paper's would hardly move the anchors.
