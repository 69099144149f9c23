"""The report's figures and quoted outputs, made from a run's tables."""
