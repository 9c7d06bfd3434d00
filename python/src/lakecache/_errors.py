"""The package's exception."""


class Error(Exception):
    """A node could not start, has stopped, or could not do what it was asked."""

    __module__ = "lakecache"
