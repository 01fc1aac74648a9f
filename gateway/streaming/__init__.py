"""Windows, verdicts and alarms of live event streams."""
