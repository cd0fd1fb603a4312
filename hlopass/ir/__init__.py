"""MLIR made safe: handles, attributes and locations."""
