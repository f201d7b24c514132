# Run from the repository's root, with --output_dir docs/studies/stages: the second method starts from the first.
title: Reinforcement on the answer on SVAMP, SmolLM2 135M + 360M
config: smollm2-svamp
settings: {dtype: float32, learning_rate: 1.0e-2}  # the rate that SoftCoT chose in the study smollm2-svamp
datasets: [svamp]
split: validation
methods:
  SoftCoT:
  Reinforced:
    method: softcot
    start_from: docs/studies/stages/runs/svamp-softcot-0-29a74fe7
    max_train_samples: 64  # so that each quarter of the updates meets the same questions
    reinforce_steps: 64
    reinforce_learning_rate: 1.0e-3
    reinforce_max_tokens: 48
    controls: [swapped]
