"""Checks of the installed wheel. `scripts/wheel` runs them."""
