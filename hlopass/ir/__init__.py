"""Reading and changing StableHLO modules. Nothing here knows of passes or targets."""
