"""Passes, rules, and running them over a module."""
