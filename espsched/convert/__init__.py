"""Turn another framework's config into flags that give the same rate at every update."""

from espsched.convert.conversion import Conversion, convert

__all__ = ["Conversion", "convert"]
