"""Estimates, intervals and verdicts. Nothing here knows about models."""
