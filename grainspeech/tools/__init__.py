"""What is done around training: jobs on a finished corpus, and reports."""
