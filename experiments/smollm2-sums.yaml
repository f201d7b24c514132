title: SVAMP with the defaults, SmolLM2 135M + 360M
settings: {dtype: float32, eval_on_start: false, max_new_tokens: 64, cache_prefixes: true}
datasets: [svamp]
seeds: [1, 0, 2]
baseline: [Static prompt, LoRA]
methods:
  CycleCoT:
  Static prompt:
  Thoughts at every layer:
    method: cyclecot
    thought_layers: all
  LoRA:
    dtype: bfloat16
