title: Banking77 with 30 rows for each intent, SmolLM2 135M + 360M
notes: Every method has the default learning rate and length, with no search.
config: smollm2
settings:
  max_train_samples: 2310
  max_validation_samples: 128
  max_eval_samples: 1000
  num_train_epochs: 2
  max_new_tokens: 32
datasets: [banking77]
baseline: [Static prompt, LoRA]
methods:
  CycleCoT:
    controls: [swapped]
  Static prompt:
  LoRA:
