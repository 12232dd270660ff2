"""Whether "A beats B" holds up, from the logs of both."""
