"""The audit: which streams the real XLA:GPU compiler uses, read from its own output."""
