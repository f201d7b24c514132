# Run by this project only with tiny models in place of the paper's.
title: The paper's main table, Qwen2.5-7B
notes: >-
  Every method takes CycleCoT's settings of training, with no search. SoftCoT trains with 32 thoughts, as its authors
  do. Coconut has three latent stages of two thoughts, and its base is trained through LoRA.
config: paper-qwen
seeds: [0, 1, 2, 3, 4]
datasets:
  - {train: gsm8k, test: [gsm8k, date_understanding]}
  - asdiv_aug
  - {train: aqua, settings: {per_device_train_batch_size: 4}}
  - strategyqa
  - commonsenseqa
baseline: [Zero-shot, SoftCoT]
methods:
  Zero-shot:
    method: zero_shot
    paper: {gsm8k: 82.46, asdiv_aug: 88.09, aqua: 65.09, strategyqa: 50.39, commonsenseqa: 72.96, date_understanding: 65.41}
  LoRA:
    method: lora
    paper: {gsm8k: 81.80, asdiv_aug: 86.80, aqua: 62.60}
  Coconut:
    method: coconut
    num_thoughts: 6
    latent_stages: 3
    paper: {gsm8k: 82.45, asdiv_aug: 87.22, aqua: 63.61, commonsenseqa: 73.74}
  SoftCoT:
    method: softcot
    num_train_thoughts: 32
    paper: {gsm8k: 84.47, asdiv_aug: 87.79, aqua: 70.34, strategyqa: 60.16, commonsenseqa: 74.85, date_understanding: 66.17}
  CycleCoT:
    method: cyclecot
    paper: {gsm8k: 86.44, asdiv_aug: 89.85, aqua: 73.49, strategyqa: 64.59, commonsenseqa: 73.95, date_understanding: 65.59}
  CycleCoT with the anchored projector:
    method: cyclecot
    projector: anchored
    learning_rate: 1.0e-3  # the default. The paper's would hardly move the anchors.
