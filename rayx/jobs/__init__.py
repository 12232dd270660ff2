"""What the commands' jobs share: the reference model, the forecast, and where the work is done."""
