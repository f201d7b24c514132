# Run with --output_dir experiments, where it shares the runs of the study smollm2-seeds.
title: The anchored projector without align or cycle on SVAMP, SmolLM2 135M + 360M
notes: The learning rate is the one that CycleCoT chose with both terms.
config: smollm2-svamp
settings: {projector: anchored, initial_gain: hidden, learning_rate: 3.0e-4}
seeds: [0, 1, 2]
datasets: [svamp]
split: validation
methods:
  CycleCoT:
  Without align:
    like: CycleCoT
    lambda_align: 0
  Without cycle:
    like: CycleCoT
    lambda_cycle: 0
  Without both:
    like: CycleCoT
    lambda_align: 0
    lambda_cycle: 0
