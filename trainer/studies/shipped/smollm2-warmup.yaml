# The run of the study smollm2-thoughts that ended worst, again with a warm-up.
title: A warm-up for the residual projector on SVAMP, SmolLM2 135M + 360M
config: smollm2-svamp
settings: {num_thoughts: 8}
datasets: [svamp]
split: validation
methods:
  No warm-up:
    method: cyclecot
  Warm-up:
    method: cyclecot
    warmup_steps: 16  # a tenth of the optimizer steps
