"""What is read from residual states: the emotion basis and the lens."""
