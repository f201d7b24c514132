"""One run from start to end: its settings, its folder and its stages."""
