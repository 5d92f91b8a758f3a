"""Walk through a script with its variables. Where a condition is not known, both branches count."""

import re
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from espsched.convert.shell import syntax
from espsched.convert.shell.expansion import (
    Value,
    Variables,
    evaluate_test,
    merge_branches,
    readable,
    unknown,
    unknown_in,
)
from espsched.convert.shell.syntax import ASSIGNMENT, Node, Token
from espsched.utils.errors import ConfigError

_MAX_COMMANDS = 50_000
_DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")
_SET_BY_RUNNING = ("read", "let", "mapfile", "readarray", "getopts", "unset")
_RUN_THEIR_INPUT = ("bash", "sh", "sbatch", "qsub", "bsub", "ssh", "srun")
_TEST_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
_COMMAND_IN_A_WORD = re.compile(r"(python|torchrun|deepspeed|accelerate|fairseq-)\S*\s.*\s--", re.S)


class Word(NamedTuple):
    text: str
    line: int


class _Exit(Exception):
    pass


class Script:
    """The commands of a script, and the files that it writes from here-documents."""

    def __init__(self, text: str, name: str, variables: Variables, decides: bool = True) -> None:
        self.name, self._variables, self._decides = name, variables, decides
        self.commands: list[list[Word]] = []
        self.files: dict[str, str] = {}
        self.notes: list[str] = []
        self._functions: dict[str, Node] = {}
        self._locals: dict[str, Value | None] = {}
        self._jumps: list[dict[str, Value]] = []
        self._line = self._count = 0
        try:
            with suppress(_Exit):
                self._run(syntax.parse(text))
        except syntax.ShellSyntaxError as error:
            raise ConfigError(f"{name}:{error.line}: cannot be read as shell: {error}.") from None
        except ConfigError as error:
            raise ConfigError(f"{name}:{self._line}: {error}") from None
        except RecursionError:
            raise ConfigError(f"{name}: is nested too deeply.") from None

    def _run(self, nodes: list[Node]) -> None:
        for node in nodes:
            if (count := self._count + 1) > _MAX_COMMANDS:
                raise ConfigError(f"the script comes to over {_MAX_COMMANDS} commands.")
            self._count = count
            match node:
                case syntax.Simple():
                    self._simple(node)
                case syntax.If(condition, then, otherwise):
                    holds = self._holds(condition) if self._decides else None
                    self._run(condition)
                    self._branches([then] * (holds is not False) + [otherwise] * (not holds))
                case syntax.Case():
                    self._branches(self._cases(node))
                case syntax.Loop():
                    self._loop(node)
                case syntax.Function(name, body):
                    self._functions[name] = body
                case syntax.Group(body, is_subshell):
                    (self._subshell if is_subshell else self._run)(body)

    def _subshell(self, nodes: list[Node]) -> None:
        before = dict(self._variables.values)
        with suppress(_Exit):
            self._run(nodes)
        self._variables.values = before

    def _holds(self, condition: list[Node]) -> bool | None:
        match condition:
            case [syntax.Simple([Token(text)])] if text.startswith("[[ "):
                # Nothing is split in here, so a variable's text must not be either.
                return evaluate_test(
                    [self._variables.text(raw) for raw in _TEST_WORD.findall(text)]
                )
            case [syntax.Simple(tokens)]:
                return evaluate_test(
                    [w for token in tokens for w in self._variables.words(token.text)]
                )
            case [syntax.If([syntax.Simple()] as first, [syntax.Simple(tokens)] as second, [])]:
                assigns = all(ASSIGNMENT.match(t.text) and "$(" not in t.text for t in tokens)
                both = [self._holds(first), assigns or self._holds(second)]
                return False if False in both else None if None in both else True
        return None

    def _cases(self, case: syntax.Case) -> list[list[Node]]:
        subject = self._variables.text(case.subject.text)
        options: list[list[Node]] = []
        for tokens, nodes in case.options:
            patterns = [self._variables.text(token.text) for token in tokens]
            if "*" in patterns:
                return [*options, nodes]
            if unknown_in([subject, *patterns]) or not self._decides:
                options.append(nodes)
            elif any(fnmatchcase(subject, pattern) for pattern in patterns):
                return [*options, nodes]
        return [*options, []]

    def _branches(self, options: list[list[Node]]) -> None:
        before, outcomes = self._variables.values, []
        for nodes in options:
            self._variables.values = dict(before)
            with suppress(_Exit):
                self._run(nodes)
                outcomes.append(self._variables.values)
        if not outcomes:
            raise _Exit
        self._merge(outcomes)

    def _merge(self, outcomes: list[dict[str, Value]]) -> None:
        merged = dict(outcomes[0])
        for name in set().union(*outcomes):
            if any(values.get(name) != merged.get(name) for values in outcomes):
                options = [values.get(name, unknown(f"${name}")) for values in outcomes]
                merged[name] = merge_branches(options, f"${name} (set in a branch or a loop)")
        self._variables.values = merged

    def _run_to_its_end(self, nodes: list[Node]) -> None:
        """Run the body of a loop or function, which `break` or `return` may leave early."""
        outer, self._jumps = self._jumps, []
        self._run(nodes)
        self._merge([self._variables.values, *self._jumps])
        self._jumps += outer

    def _loop(self, loop: syntax.Loop) -> None:
        values: list[Value] = [w for t in loop.values for w in self._variables.words(t.text)]
        # The second round sees what the first one changed. Only its commands count.
        for is_first in (True, False):
            before, commands = dict(self._variables.values), len(self.commands)
            source = f"${loop.variable} (a loop's variable)"
            is_plain = values and not re.search(r"[{*?]", str(values))
            for name in re.findall(r"[A-Za-z_]\w*", loop.variable or "")[:1]:
                self._variables.values[name] = (
                    merge_branches(values, source) if is_plain else unknown(source)
                )
            with suppress(_Exit):
                self._run_to_its_end(loop.body)
            self._merge([self._variables.values, before])
            if is_first:
                del self.commands[commands:]

    def _simple(self, node: syntax.Simple) -> None:
        if not node.words:
            return
        self._line = node.words[0].line
        start = next((i for i, t in enumerate(node.words) if not ASSIGNMENT.match(t.text)), None)
        if start is None or node.words[0].text in _DECLARATIONS:
            for token in node.words:
                self._assign(token, is_local=node.words[0].text == "local")
            return
        words = [
            Word(text, token.line)
            for token in node.words[start:]
            for text in self._variables.words(token.text)
        ]
        name, *rest = [word.text for word in words] or [""]
        document = self._document(node)
        if name in self._functions:
            self._call(name, rest)
        elif node.words[start].text.startswith("((") or name in _SET_BY_RUNNING:
            self._forget(node, document if name == "read" and "-d" in rest else None)
        elif not self._builtin(name, rest):
            self._external(words, document)

    def _assign(self, token: Token, is_local: bool) -> None:
        if not (match := ASSIGNMENT.fullmatch(token.text)):
            return
        name, index, appends, raw = match.groups()
        variables = self._variables
        if is_local:
            self._locals.setdefault(name, variables.values.get(name))
        value: Value = variables.text(raw)
        old = variables.values.get(name, "") if appends else ""
        if index or any(item.text.startswith("[") for item in token.items or ()):
            value = unknown(f"${name} (an array set by index)")
        elif token.items is not None:
            value = [word for item in token.items for word in variables.words(item.text)]
            value = (old if isinstance(old, list) else [old] * bool(old)) + value
        else:
            value = f"{old}{value}" if isinstance(old, str) else unknown(f"${name} (an array)")
        variables.values[name] = value

    def _document(self, node: syntax.Simple) -> str | None:
        """Return the command's here-document, and keep it if it goes to a file."""
        delimiter = node.redirections.get("<<") or node.redirections.get("<<-")
        if delimiter is None or delimiter.body is None:
            return None
        is_literal = re.search(r"""['"\\]""", delimiter.text)
        text = delimiter.body if is_literal else self._variables.text(delimiter.body, quoted=True)
        if target := node.redirections.get(">"):
            self.files[self._variables.text(target.text)] = text
        return text

    def _forget(self, node: syntax.Simple, document: str | None) -> None:
        """Mark the variables that a command such as `read` or `((n++))` may set."""
        text = " ".join(token.text for token in node.words[0 if len(node.words) == 1 else 1 :])
        pattern = r"(?<![\w$-])[A-Za-z_]\w*"
        if text.startswith("(("):
            pattern = r"(?<=\+\+|--)\w+|\w+(?=\s*(?:\+\+|--|[-+*/%]?=(?!=)))"
        for name in re.findall(pattern, text):
            self._variables.values[name] = document or unknown(f"${name} (line {self._line})")

    def _call(self, name: str, arguments: list[str]) -> None:
        outer = self._locals
        numbered = {str(i): word for i, word in enumerate([*arguments, *[""] * 9], 1)}
        passed: dict[str, Value] = {"@": arguments, **numbered}
        self._locals = {key: self._variables.values.get(key) for key in passed}
        self._variables.values |= passed
        body, self._functions[name] = self._functions[name], syntax.Group([])  # No recursion.
        self._run_to_its_end([body])
        self._functions[name] = body
        for key, value in self._locals.items():
            self._variables.values.pop(key, None)
            self._variables.values |= {} if value is None else {key: value}
        self._locals = outer

    def _builtin(self, name: str, rest: list[str]) -> bool:
        values = self._variables.values
        if name == "exit":
            raise _Exit
        if name in ("break", "continue", "return"):
            self._jumps.append(dict(values))
        elif name == "eval":
            self._run(syntax.parse(" ".join(rest), self._line))
        elif name == "shift" or (name == "set" and "--" in rest):
            for key in [key for key in values if key == "@" or key.isdigit()]:
                values[key] = unknown(f"${key} (after {name})")
        elif name == "printf" and rest[:1] == ["-v"] and rest[1:]:
            values[rest[1]] = unknown(f"${rest[1]} (from printf)")
        elif name in ("source", "."):
            if values and rest and not re.search(r"activate|conda|bashrc|profile", rest[0]):
                self.notes.append(
                    f"{self.name}:{self._line}: {readable(rest[0])} is not read; it is taken to "
                    "leave the script's variables as they are."
                )
        else:
            return name in ("", ":", "echo", "printf", "log", "[", "test")
        return True

    def _external(self, words: list[Word], document: str | None) -> None:
        """Keep a command. One that it is handed as text, as by `bash -c`, is walked instead."""
        texts = [word.text for word in words]
        inner = [document] if document and set(texts) & set(_RUN_THEIR_INPUT) else []
        for before, text in zip(texts, texts[1:], strict=False):
            is_for_shell = before in ("-c", "-lc", "-ec", "--wrap") and " --" in text
            if is_for_shell or _COMMAND_IN_A_WORD.search(text[:20_000]):
                inner.append(text.removeprefix("--wrap="))
        found = len(self.commands)
        for text in inner:
            with suppress(syntax.ShellSyntaxError):  # It may be Python, or a remark.
                self._subshell(syntax.parse(text, self._line))
        handed = {text for text in inner if len(self.commands) > found}
        self.commands.append([word for word in words if word.text not in handed])
