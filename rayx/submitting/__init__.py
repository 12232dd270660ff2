"""`rayx submit` and its fellows: jobs on a cluster, through the Ray Jobs API alone."""
