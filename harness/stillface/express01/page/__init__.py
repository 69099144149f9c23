"""The experiment on a run's page: its opening lines, its plots and its section."""
