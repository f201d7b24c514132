title: The number of thoughts on SVAMP, SmolLM2 135M + 360M
config: smollm2-svamp
datasets: [svamp]
baseline: CycleCoT, num_thoughts 4
methods:
  CycleCoT:
    num_thoughts: [1, 2, 4, 8, 16]
