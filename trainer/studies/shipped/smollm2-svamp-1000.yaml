title: All of SVAMP, after training on MAWPS and ASDiv-A, SmolLM2 135M + 360M
notes: Both methods have the default learning rate and length, with no search.
config: smollm2
settings:
  max_validation_samples: 128
  num_train_epochs: 1
  max_new_tokens: 64
datasets: [svamp_1000]
baseline: Static prompt
methods:
  CycleCoT:
    controls: [swapped]
  Static prompt:
