"""What passes for NVIDIA GPUs build on. Importing it needs nothing from NVIDIA."""
