# Run by this project only with tiny models in place of the paper's.
title: The paper's main table, Llama-3.1-8B
notes: >-
  Every method takes CycleCoT's settings of training, with no search. SoftCoT trains with 32 thoughts, as its authors
  do. Coconut has three latent stages of two thoughts, and its base is trained through LoRA.
config: paper-llama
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
    paper: {gsm8k: 79.88, asdiv_aug: 86.84, aqua: 54.85, strategyqa: 65.49, commonsenseqa: 73.42, date_understanding: 54.98}
  LoRA:
    method: lora
    paper: {gsm8k: 75.66, asdiv_aug: 86.67, aqua: 52.36}
  Coconut:
    method: coconut
    num_thoughts: 6
    latent_stages: 3
    paper: {gsm8k: 76.88, asdiv_aug: 86.24, aqua: 52.98, commonsenseqa: 73.42}
  SoftCoT:
    method: softcot
    num_train_thoughts: 32
    paper: {gsm8k: 79.27, asdiv_aug: 86.79, aqua: 54.59, strategyqa: 65.11, commonsenseqa: 74.23, date_understanding: 58.18}
  CycleCoT:
    method: cyclecot
    paper: {gsm8k: 85.37, asdiv_aug: 87.67, aqua: 56.29, strategyqa: 67.78, commonsenseqa: 74.34, date_understanding: 60.56}
  CycleCoT with the anchored projector:
    method: cyclecot
    projector: anchored
    learning_rate: 1.0e-3  # the default. The paper's would hardly move the anchors.
