"""`hlopass-opt`."""
