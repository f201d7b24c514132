title: Self-written rationales on SVAMP, SmolLM2 135M + 360M
config: smollm2-svamp
settings: {dtype: float32, learning_rate: 1.0e-2}  # the rate that SoftCoT chose in the study smollm2-svamp
datasets: [svamp]
split: validation
baseline: [Zero-shot, SoftCoT]
methods:
  Self-written rationales:
    method: softcot
    rationales: self
    rationale_samples: 1
    max_train_samples: 512
    max_validation_samples: 32
  SoftCoT:
  Zero-shot:
