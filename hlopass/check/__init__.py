"""Running modules: to verify a rewrite, to find the firing at fault, and to time candidates."""
