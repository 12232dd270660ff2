"""What every layer shares: the core types, errors and notices. It imports nothing heavy."""
