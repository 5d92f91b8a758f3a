"""Turn another framework's config or script into flags that give the same rate at every update."""

from espsched.convert.conversion import Conversion, convert
from espsched.convert.sources import Hints

__all__ = ["Conversion", "Hints", "convert"]
