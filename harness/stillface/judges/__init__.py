"""Judges, which score replies, and rewriters, which flatten them."""
