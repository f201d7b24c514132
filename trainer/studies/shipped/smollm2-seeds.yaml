title: Five seeds of the anchored projector on SVAMP, SmolLM2 135M + 360M
config: smollm2-svamp
seeds: [0, 1, 2, 3, 4]
datasets: [svamp]
split: validation
search:
  learning_rate: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]
methods:
  CycleCoT:
    projector: anchored
    initial_gain: hidden
