"""The report's page, and the sections that any command may use. No torch or Ray is imported."""
