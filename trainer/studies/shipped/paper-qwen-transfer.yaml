# Run by this project only with tiny models in place of the paper's.
title: Transfer between AQuA and ASDiv-Aug, Qwen2.5-7B
config: paper-qwen
seeds: [0, 1, 2]
datasets:
  - {train: asdiv_aug, test: [asdiv_aug, aqua]}
  - {train: aqua, test: [asdiv_aug, aqua], settings: {per_device_train_batch_size: 4}}
baseline: Zero-shot
methods:
  Zero-shot:
    method: zero_shot
    paper: {asdiv_aug: 88.09, aqua: 65.09}
  CycleCoT:
    method: cyclecot
    paper: {asdiv_aug: 89.85, aqua: 73.49, aqua from asdiv_aug: 73.62, asdiv_aug from aqua: 87.96}
  CycleCoT with the anchored projector:
    method: cyclecot
    projector: anchored
    learning_rate: 1.0e-3  # the default. The paper's would hardly move the anchors.
