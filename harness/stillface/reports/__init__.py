"""The archived report of a run, and its verdicts as text."""
