# These runs may change a default, so they never see the test rows.
title: The points that the paper leaves open, on SVAMP, SmolLM2 135M + 360M
config: smollm2-svamp
datasets: [svamp]
split: validation
methods:
  The defaults:
    method: cyclecot
  Distances summed over the width:
    like: The defaults
    distance: sum
  lm summed over the tokens:
    like: The defaults
    lm_reduction: sum
  A gradient through H:
    like: The defaults
    detach_align_target: false
  Thoughts start at RMS 1:
    like: The defaults
    initial_gain: one
  Slots open the answer:
    like: The defaults
    slot_position: answer
  A reserved token as the placeholder:
    like: The defaults
    placeholder_token_id: 16  # <empty_output>
  Trained with 32 thoughts:
    like: The defaults
    num_train_thoughts: 32
