"""Turn another framework's config or script into flags that give the same rate at every update.

`sources` turns a file, a script (`shell`, `commands`) or a checkpoint into a `ConfigDict`.
`formats` picks its reader, which reads it as a `Section` and fills in a `Recipe` with the ways to
write its curve (`forms`). `flag_writer` takes the first of those that the core accepts.
"""

from espsched.convert.conversion import Conversion, convert
from espsched.convert.sources import Hints

__all__ = ["Conversion", "Hints", "convert"]
