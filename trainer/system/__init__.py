"""Flags, settings files, files that survive a kill, memory and devices."""
