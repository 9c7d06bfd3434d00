"""Checks of the status page in a browser. `scripts/status-page` runs them."""
