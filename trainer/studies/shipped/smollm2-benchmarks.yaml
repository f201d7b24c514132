title: The paper's six benchmarks, on samples, SmolLM2 135M + 360M
notes: CycleCoT has the paper's projector, unless its row names another.
config: smollm2-svamp
settings:
  max_eval_samples: 128
datasets:
  - {train: gsm8k, test: [gsm8k, date_understanding], settings: &sample {max_train_samples: 320, max_validation_samples: 32}}
  - {train: svamp, test: asdiv_aug}  # the whole of SVAMP's training rows, as in the study smollm2-svamp
  - {train: aqua, settings: *sample}
  - {train: strategyqa, settings: *sample}
  - {train: commonsenseqa, settings: *sample}
baseline: [Zero-shot, SoftCoT]
methods:
  Zero-shot:
  SoftCoT:
    learning_rate: 1.0e-2  # as chosen on SVAMP, like the recipe's for CycleCoT
  CycleCoT:
  CycleCoT with the anchored projector:
    method: cyclecot
    projector: anchored
    initial_gain: hidden
