"""From a completion to a verdict. It needs neither a model nor torch."""
