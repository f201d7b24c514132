title: The methods on SVAMP, SmolLM2 135M + 360M
config: smollm2-svamp
seeds: [0, 1, 2]
datasets: [svamp]
search:
  learning_rate: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]
baseline: [Static prompt, SoftCoT, LoRA]
methods:
  Zero-shot:
    max_new_tokens: 1024
  CycleCoT:
    projector: anchored
    initial_gain: hidden
    controls: [swapped]
  Static prompt:
    initial_gain: hidden
  The paper's projector:
    method: cyclecot
  Static prompt as small as embeddings:
    method: static_prompt
  SoftCoT:
  LoRA:
