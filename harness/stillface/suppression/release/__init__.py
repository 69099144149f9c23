"""The authors' release: where it keeps its texts (`layout`), and its results as our tables (`reader`)."""
