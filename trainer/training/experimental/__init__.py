"""Stages that have not yet paid off: drafts, self-written rationales and reinforcement."""
