# Run with --output_dir docs/studies/benchmarks, where it shares the runs of the study smollm2-benchmarks.
title: The recipe smollm2-svamp-best on other benchmarks, on samples, SmolLM2 135M + 360M
config: smollm2-svamp
settings:
  max_eval_samples: 128
datasets:
  - {train: svamp, test: asdiv_aug}
  - {train: gsm8k, settings: &sample {max_train_samples: 320, max_validation_samples: 32}}
  - {train: strategyqa, settings: *sample}
baseline: [Zero-shot, SoftCoT]
methods:
  Zero-shot:
  SoftCoT:
    learning_rate: 1.0e-2
  The recipe:
    method: softcot
    states_position: draft
    num_thoughts: 20
    slot_position: answer
    adapters: assistant
    lora_alpha: 1
    num_train_epochs: 2
    learning_rate: 1.0e-2
