"""Preregistered interpretability experiments as a pytest suite."""
