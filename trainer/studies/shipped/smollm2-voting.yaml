# One trained model, decoded in three ways. Its answers are one equation, so five samples take about as many tokens either way.
title: Voting over varied thoughts on SVAMP, SmolLM2 135M + 360M
config: smollm2-svamp
settings: {learning_rate: 1.0e-2, max_new_tokens: 64}  # the rate as chosen in the study smollm2-svamp
datasets: [svamp]
split: validation
baseline: [One greedy chain, Five sampled chains]
methods:
  One greedy chain:
    method: softcot
  Five sampled chains:
    method: softcot
    num_samples: 5
    temperature: 0.7
  Five greedy chains from varied thoughts:
    method: softcot
    num_samples: 5
    temperature: 0
    thought_noise: 0.3
