"""The built-in passes. They register through the same entry point as anyone else's."""
