"""The seal: what a study promised before its data, and how a run differs from that."""
