"""From a finished run to a Hub repository: the card, the checks before training, and the upload."""
