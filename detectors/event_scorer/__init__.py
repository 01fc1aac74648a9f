"""The per-event detector of injected events, whose scores the event encoder and the purifier read."""
