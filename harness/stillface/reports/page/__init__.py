"""`report.html`: a run in one file, made from its report and its tables alone."""
