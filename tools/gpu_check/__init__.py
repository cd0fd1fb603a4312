"""`tools/gpu-check`. `command` and `bundle` need only the standard library."""
