"""Text, bytecode, artifacts, `Exported` and HLO: to a module, and back."""
