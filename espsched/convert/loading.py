"""Read a foreign config, YAML or Hjson, into plain data."""

import re
from pathlib import PurePath
from typing import Any

import hjson
import yaml

from espsched.convert.section import Table
from espsched.utils import yaml_nodes
from espsched.utils.errors import ConfigError
from espsched.utils.text import read_text

_COMMENTS_THEN_BRACE = re.compile(r"(?:\s|(?:#|//)[^\n]*\n|/\*(?:[^*]|\*(?!/))*\*/)*\{")
_TYPED_SCALARS = ("null", "bool", "int", "float")


def load(path: str) -> Table:
    """Return the file's top-level mapping."""
    text = read_text(path, yaml_nodes.MAX_BYTES)
    suffix = PurePath(path).suffix.lower()
    in_braces = suffix not in (".yaml", ".yml") and _COMMENTS_THEN_BRACE.match(text)
    data = _from_hjson(text, path) if in_braces or suffix == ".hjson" else _from_yaml(path)
    if not data:
        raise ConfigError(f"{path}: is empty; give a training config.")
    if not isinstance(data, Table):
        raise ConfigError(f"{path}: is not a training config: it holds no keys and values.")
    return data


def _from_yaml(path: str) -> Any:
    node = yaml_nodes.compose(path)
    return node and _plain(node)


def _plain(node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return _table(node)
    if node.tag.rpartition(":")[2] not in _TYPED_SCALARS:
        return node.value
    try:
        return yaml.constructor.SafeConstructor().construct_object(node)
    except (ValueError, LookupError, yaml.YAMLError):
        return node.value  # Whoever reads this key says what is wrong with it.


def _table(node: yaml.MappingNode) -> Table:
    table, inherited = Table(), Table()
    for key, value in node.value:
        if yaml_nodes.is_merge(key):
            merged = _plain(value)
            for parent in reversed(merged if isinstance(merged, list) else [merged]):
                if isinstance(parent, Table):
                    inherited.update(parent)
                    inherited.lines.update(parent.lines)
        elif isinstance(key, yaml.ScalarNode):
            table.add(key.value, _plain(value), yaml_nodes.line_of(key))
    for name in inherited:
        if name not in table:
            table.add(name, inherited[name], inherited.lines[name])
    return table


def _from_hjson(text: str, path: str) -> Any:
    try:
        return hjson.loads(text.replace("\xa0", " ").rstrip("\x1a"), object_pairs_hook=_from_pairs)
    except hjson.HjsonDecodeError as error:
        raise ConfigError(f"{path}:{error.lineno}: {error.msg.rstrip('.')}.") from None
    except RecursionError:
        raise ConfigError(f"{path}: is nested too deeply.") from None
    except (ValueError, OverflowError, IndexError):
        raise ConfigError(f"{path}: is cut short, or holds a number that is too large.") from None


def _from_pairs(pairs: list[tuple[str, Any]]) -> Table:
    table = Table()
    for key, value in pairs:
        table.add(key, value)
    return table
