title: The quickstart in both precisions, SmolLM2 135M + 360M
format_version: 2
config: quickstart
seeds: [0, 1, 2]
datasets: [word_problems]
methods:
  In float32:
    method: cyclecot
    dtype: float32
    controls: [swapped]
  In bfloat16:
    method: cyclecot
    dtype: bfloat16
    controls: [swapped]
