"""What judges behind a server share: the stored answers, the cap, the care of keys, and their roles."""
