"""A model of XLA:CPU: what it fuses, what that costs, and from what size a rewrite pays."""
