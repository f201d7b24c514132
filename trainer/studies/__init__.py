"""Grids of runs from one YAML file, with their tables and plots."""
