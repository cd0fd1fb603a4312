"""Getting modules out of JAX and back into it."""
