title: Methods, ablations and controls on SVAMP, SmolLM2 135M + 360M
notes: CycleCoT has the paper's projector here.
config: smollm2-svamp
seeds: [0, 1, 2]
datasets: [svamp]
search:
  learning_rate: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]
baseline: [Zero-shot, CycleCoT]
methods:
  Zero-shot:
    method: zero_shot
    max_new_tokens: 1024
  CycleCoT:
    method: cyclecot
    controls: [swapped, mean, noise, zeros, none]
  With a warm-up:
    like: CycleCoT
    warmup_steps: 16
  Static prompt:
    method: static_prompt
  SoftCoT:
    method: softcot
  Without the residual projector:
    method: cyclecot  # another network, so it gets a search of its own
    projector: linear
  Without both auxiliary losses:
    like: CycleCoT
    lambda_align: 0
    lambda_cycle: 0
  Without cycle:
    like: CycleCoT
    lambda_cycle: 0
  Without align:
    like: CycleCoT
    lambda_align: 0
  LoRA:
    method: lora
  Coconut:
    method: coconut
    num_thoughts: 2
    latent_stages: 1  # a rationale here is one equation
