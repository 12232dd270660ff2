"""`rayx sweep`: paired random searches for several contenders, and their comparison."""
