"""The authors' release: its conversations and codes (`archive`), and its results as our tables (`reader`)."""
