"""Changes to a module. Nothing here knows of passes or targets."""
