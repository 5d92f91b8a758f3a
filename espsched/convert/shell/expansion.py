"""Expand a shell word. What only a running shell could know becomes a mark inside the text."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from os.path import commonprefix
from typing import Any

from espsched.convert.shell.syntax import PLACEHOLDER, end_of_part
from espsched.utils.errors import ConfigError

Value = str | list[str]
"""What a variable holds: text, or an array."""

_MAX_CHARACTERS = 1_000_000
# A private-use character and hexadecimal digits go unchanged through splitting, `eval` and YAML.
MARK = "\ue000"
_UNKNOWN = re.compile(f"{MARK}((?:[0-9a-f][0-9a-f])*){MARK}")
_BREAK, _QUOTED = "\1", "\2"
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?$!-])")
_BRACES = re.compile(r"([A-Za-z_]\w*|\d+|[@*])(?:\[([@*]|\d{1,9})\])?(?:(:?[-=+?])(.*))?", re.S)
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: base ** min(power, 64),
}


def unknown(source: str) -> str:
    """Return the mark for a value that comes from `source`, such as `$1` or `$(date)`."""
    return MARK + " ".join(readable(source).split())[:120].encode(errors="replace").hex() + MARK


def unknown_in(value: object) -> str | None:
    """Return the source of the first unknown part of a value, if it has one."""
    if isinstance(value, list):
        return next(filter(None, map(unknown_in, value)), None)
    found = _UNKNOWN.search(value) if isinstance(value, str) else None
    return readable(found[0]) if found else None


def readable(text: str) -> str:
    return _UNKNOWN.sub(lambda mark: bytes.fromhex(mark[1]).decode(errors="replace"), text)


def merge_branches(values: list[Value], source: str) -> Value:
    """Return what is sure of a variable that has one of `values`.

    The words that all share stay. Each flag among the others stays too, with an unknown value, so
    that a branch which only adds `--fp16` does not hide the schedule, and one with `--lr` does.
    """
    if all(value == values[0] for value in values):
        return values[0]
    lists = [value.split() if isinstance(value, str) else value for value in values]
    head = list(commonprefix(lists))
    lists = [words[len(head) :] for words in lists]
    tail = list(commonprefix([words[::-1] for words in lists]))[::-1]
    rests = [words[: len(words) - len(tail)] for words in lists]
    middle = [unknown(source)] * any(rest and not rest[0].startswith("--") for rest in rests)
    flags = (word.partition("=")[0] for rest in rests for word in rest if word.startswith("--"))
    for flag in dict.fromkeys(flags):
        middle += [flag, unknown(source)]
    words = [*head, *middle, *tail]
    return " ".join(words) if all(isinstance(value, str) for value in values) else words


def evaluate_test(words: list[str]) -> bool | None:
    """Return whether a test such as `[ 7B = 13B ]` holds, or None if only running could tell."""
    if words in (["true"], ["false"]):
        return words == ["true"]
    if words[:1] not in (["["], ["[["]) or unknown_in(words):
        return None
    match words[1:-1]:
        case ["-z" | "-n" as test, text]:
            return bool(text) == (test == "-n")
        case [left, "=" | "==" | "!=" as test, right] if not re.search(r"[*?[]", right):
            return (left == right) == (test != "!=")
        case [left, "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge" as test, right]:
            if re.fullmatch(r"(-?[1-9]\d{0,17} |0 ){2}", f"{left} {right} "):
                return bool(getattr(operator, test[1:])(int(left), int(right)))
    return None


class Variables:
    """`given` beats the script's own values. With `defaults`, `${LR:-1}` is 1 if LR is unset."""

    def __init__(self, given: Mapping[str, str], defaults: bool) -> None:
        self.values: dict[str, Value] = {}
        self.given, self.defaults = given, defaults

    def get(self, name: str) -> Value:
        value = self.given.get(name, self.values.get(name, unknown(f"${name}")))
        if isinstance(value, str) and _UNKNOWN.fullmatch(value):
            source = readable(value)
            return value if re.match(rf"\${re.escape(name)}(?!\w)", source) else _via(name, source)
        return value

    def words(self, raw: str) -> list[str]:
        """Return the words that `raw` gives in a command."""
        fields = self._expand(raw, quoted=False, split=True).split(_BREAK)
        return [field.replace(_QUOTED, "") for field in fields if field]

    def text(self, raw: str, quoted: bool = False) -> str:
        """Return what `raw` gives in an assignment, or if `quoted` in a here-document."""
        return self._expand(raw, quoted, split=False).replace(_BREAK, " ").replace(_QUOTED, "")

    def _expand(self, raw: str, quoted: bool, split: bool) -> str:
        pieces: list[str] = []
        position = size = 0
        while position < len(raw):
            pattern = _VARIABLE if raw[position] == "$" else None if quoted else PLACEHOLDER
            whole = pattern.match(raw, position) if pattern else None
            try:
                end = whole.end() if whole else end_of_part(raw, position, quoted)
            except (IndexError, ValueError):  # A piece of a test, or free text in a here-document.
                return "".join(pieces) + unknown(raw[position:])
            part, position = raw[position:end], end
            if len(part) > 1 and part[0] in "$`<>(":
                text = self._substitute(part)
                pieces.append(re.sub(r"[ \t\n]+", _BREAK, text) if split else text)
            else:
                pieces.append(self._unquote(part, quoted))
            if (size := size + len(pieces[-1])) > _MAX_CHARACTERS:
                raise ConfigError(f"a word grows to over {_MAX_CHARACTERS} characters.")
        return "".join(pieces)

    def _unquote(self, part: str, quoted: bool) -> str:
        if len(part) == 1:
            return part
        if part[0] == "\\":
            return "" if part[1] == "\n" else part if quoted and part[1] not in '$`"\\' else part[1]
        inner = part[1:-1] if part[0] == "'" else self._expand(part[1:-1], True, split=False)
        return inner or _QUOTED * ("@" not in part)

    def _substitute(self, part: str) -> str:
        if part.startswith("$(("):
            return self._arithmetic(part)
        inner = part[2:-1] if part.startswith("${") else part[1:]
        if part[0] != "$" or not (match := _BRACES.fullmatch(inner)):
            return unknown(part)
        name, index, test, word = match.groups()
        name, index = ("@", name) if name in "@*" else (name, index)
        value = self.get(name)
        items = [value] if isinstance(value, str) else value
        if index not in ("@", "*"):
            items = items[int(index or 0) :][:1]
        text = (_BREAK if index == "@" else " ").join(items)
        if not test or test[-1] == "?":
            return text
        is_unset = name not in self.values and name not in self.given
        if _UNKNOWN.fullmatch(text) and not (is_unset and self.defaults):
            if test[-1] == "+":
                return str(merge_branches(["", self.text(word)], part))
            text = unknown(part) if is_unset else text
        elif (is_unset or (not text and test[0] == ":")) != (test[-1] == "+"):
            text = self.text(word)
        elif test[-1] == "+":
            text = ""
        if test[-1] == "=":
            self.values[name] = text
        return text

    def _arithmetic(self, part: str) -> str:
        text = self.text(part[3:-2], quoted=True)
        if not unknown_in(text):
            text = re.sub(r"\b[A-Za-z_]\w*", lambda name: f"({self.text(f'${name[0]}')})", text)
        if source := unknown_in(text):
            return unknown(source)
        try:
            return str(_whole_number(ast.parse(text.strip()[:1000], mode="eval").body))
        except (SyntaxError, ValueError, ArithmeticError):
            return unknown(part)


def _via(name: str, source: str) -> str:
    return unknown(f"${name} = {source}")


def _whole_number(node: Any) -> int:
    """Evaluate where Python and the shell agree: on whole numbers from 0 to 2**63."""
    value = getattr(node, "value", None)
    if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
        value = _ARITHMETIC[type(node.op)](_whole_number(node.left), _whole_number(node.right))
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError
    return value
