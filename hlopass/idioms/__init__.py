"""Finding attention, softmax, the norms and GELU however they are spelt, and their gradients."""
