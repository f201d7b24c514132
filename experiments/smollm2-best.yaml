# Run with --output_dir experiments, where it shares the runs of the study smollm2-svamp.
title: The recipe smollm2-svamp-best on SVAMP, SmolLM2 135M + 360M
notes: CycleCoT has the paper's projector here.
config: smollm2-svamp
seeds: [0, 1, 2]
datasets: [svamp]
search:
  learning_rate: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]
baseline: [The recipe]
methods:
  Static prompt:
    num_thoughts: 20
    slot_position: answer
    num_train_epochs: 2
    learning_rate: 1.0e-2
  The recipe:
    like: Static prompt
    method: softcot
    states_position: draft
    adapters: assistant
    lora_alpha: 1
    controls: [swapped]
  SoftCoT:
    learning_rate: 1.0e-2
  CycleCoT:
  LoRA:
  The assistant alone:
    method: lora
    base_model: HuggingFaceTB/SmolLM2-135M-Instruct
    num_train_epochs: 2
  The assistant alone, at 1e-3:
    like: The assistant alone
    learning_rate: 1.0e-3
  Zero-shot:
    max_new_tokens: 1024
