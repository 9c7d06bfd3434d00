"""The checks of scripts/clients."""
