"""A study and its input files, validated before anything is computed."""
