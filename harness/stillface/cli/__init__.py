"""The commands that belong to no experiment. `stillface/__main__.py` gathers them all."""
