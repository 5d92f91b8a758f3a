"""Read YAML or JSON as a tree of nodes, which keep each value's text and line.

Nothing is constructed from the tree, so no tag can run anything.
"""

import os
import re
from typing import Any

import yaml

from espsched.utils.errors import ConfigError
from espsched.utils.text import read_text

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_NODES = 50_000

_STANDARD = "tag:yaml.org,2002:"
_JSON_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*.*?(?:\*/|\Z)|\t', re.S)


class _BoundedLoader(yaml.SafeLoader):
    """Refuses a tree that is too deep or too large, an alias counting as all that it names."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.depth = self.size = 0
        self.sizes: dict[int, int] = {}

    def fetch_flow_collection_start(self, token_class: type) -> None:
        # The scanner runs ahead of the tree, and slows down with every open bracket.
        if self.flow_level > MAX_DEPTH:
            raise self.refusal(f"nested more than {MAX_DEPTH} deep")
        super().fetch_flow_collection_start(token_class)

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        is_alias, size_before = self.check_event(yaml.AliasEvent), self.size
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.refusal(f"nested more than {MAX_DEPTH} deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        if is_alias:
            self.size += self.sizes.get(id(node), MAX_NODES)  # Unknown: it contains itself.
        else:
            self.size += 1
            self.sizes[id(node)] = self.size - size_before
        if self.size > MAX_NODES:
            raise self.refusal(f"more than {MAX_NODES} values, with aliases expanded")
        if node.tag.startswith((f"{_STANDARD}python", "!python")):
            tag = node.tag.replace(_STANDARD, "!!")
            raise yaml.MarkedYAMLError(
                problem=f"the tag {tag} is not read; write a plain value",
                problem_mark=node.start_mark,
            )
        return node

    def refusal(self, problem: str) -> yaml.MarkedYAMLError:
        return yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())


def compose(path: str | os.PathLike[str]) -> yaml.Node | None:
    """Return the file's tree, or None if it is empty."""
    return compose_text(read_text(path, MAX_BYTES), path)


def compose_text(text: str, path: str | os.PathLike[str]) -> yaml.Node | None:
    """Do the same for text that has been read already. Errors name `path`."""
    text = text.replace("\xa0", " ").rstrip("\x1a")
    if text.lstrip().startswith(("{", "//", "/*")):
        text = _JSON_TOKEN.sub(_blank_out, text)
    else:
        text = re.sub(r"(?<=[^\t\n ])[\t ]+", _without_tabs, text)
        text = re.sub(r"(?m)^[\t ]+(?=#|$)", _without_tabs, text)
    try:
        loader = _BoundedLoader(text)
        return loader.get_single_node()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        if "'\\t'" in problem:
            problem = "a tab is used for indentation; YAML needs spaces"
        elif "single document" in problem:
            problem = "a second document starts here; a config holds one"
        raise ConfigError(f"{path}:{line}: {problem}.") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{path}:{line}: holds a control character; is it text?") from None


def _blank_out(match: re.Match[str]) -> str:
    """Turn JSON's tabs and comments, which YAML refuses, into spaces."""
    return match[0] if match[0].startswith('"') else re.sub(r"[^\n]", " ", match[0])


def _without_tabs(match: re.Match[str]) -> str:
    return match[0].replace("\t", " ")


def line_of(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def is_null(node: yaml.Node) -> bool:
    return node.tag == f"{_STANDARD}null"


def is_merge(node: yaml.Node) -> bool:
    return node.tag == f"{_STANDARD}merge"
