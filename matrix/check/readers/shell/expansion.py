"""Variables, and what words become when they are expanded and split."""

import glob
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from matrix.check.readers.description import Value
from matrix.check.readers.shell.arithmetic import ASSIGNED, Calculator, matches
from matrix.check.readers.shell.state import State, Variable
from matrix.check.readers.shell.text import (
    ASSUMED,
    KNOWN,
    MAYBE,
    OUTPUT,
    UNKNOWN,
    UNSET,
    Piece,
    Text,
    computed,
    cut,
    doubt_of,
    doubted,
    either,
    is_empty,
    join,
    known,
    shown,
    value_of,
)
from matrix.check.readers.shell.words import Arithmetic, Literal, Parameter, Part, Scanner, Word
from matrix.text.limits import MAX_SHELL_CHARACTERS
from matrix.text.source import Budget, Span, over_limit
from matrix.text.yaml import Scalar, verbatim_runs

# A scheduler or a platform sets these, so a default for one says nothing about the real run.
_SET_AT_RUN_TIME = re.compile(
    r"(SLURM|PBS|LSB|SGE|COBALT|OMPI|PMIX?|CI|GITLAB|PET|SM|AZ|MLP|ARNOLD|BEAKER)_.*"
    r"|(LOCAL_|NODE_|GROUP_)?RANK|(LOCAL_)?WORLD_SIZE|HOME|HOSTNAME|USER|PATH|RANDOM"
)
# Bash changes these by itself, whatever was assigned to them.
_SET_BY_BASH = frozenset(("_", "LINENO", "OPTARG", "OPTIND", "RANDOM", "REPLY", "SECONDS"))
_LONGEST_MATCHED = 200  # `${A%pattern}` tries every cut of its text


def text_of_scalar(scalar: Scalar) -> Text:
    pieces, done = [], 0
    for start, place in verbatim_runs(scalar):
        if start > done:
            pieces.append(Piece(scalar.text[done:start], scalar))
        pieces.append(Piece(place.written, place, exact=True))
        done = start + place.end - place.start
    if done < len(scalar.text) or not pieces:
        pieces.append(Piece(scalar.text[done:], scalar))
    return tuple(pieces)


class Expander:
    """Expands words. If `is_closed`, no caller adds variables, as in CI, so defaults are sure."""

    def __init__(self, state: State, budget: Budget, is_closed: bool, place: Span) -> None:
        self.place = place  # of the command at hand
        self.state, self.budget, self._is_closed = state, budget, is_closed
        self.used: set[str] = set()  # the names looked up in the given environment
        self.assigned: set[str] = set()
        self.reads_arguments = False  # set when it uses arguments that are not known
        self.computed_from: set[Span] = set()  # values on which a sum or a branch depends
        self._given: dict[str, Variable] = {}

    def capture(self, code: Text) -> Text:
        """What `$(code)` prints."""
        raise NotImplementedError

    def special(self, name: str, place: Span) -> Text | None:
        """The value of a variable that the shell or Slurm provides, such as `$0` or `$PWD`."""
        raise NotImplementedError

    def variable(self, name: str) -> Variable | None:
        if (variable := self.state.variables.get(name)) is not None:
            return variable
        self.used.add(name)
        if (value := self.state.given.get(name)) is None:
            return None
        key = value.key or value.place
        if self.state.blind and not name.startswith("SLURM_"):
            return Variable(((Piece(f"${name}", key, UNSET),),), key, True)
        if name not in self._given:
            self._given[name] = Variable(((Piece(f"${name}", key, UNSET),),), key)  # in a cycle
            self._given[name] = Variable((self._given_text(value),), key, True)
        return self._given[name]

    def _given_text(self, value: Value) -> Text:
        place = value.place
        if value.formula and isinstance(place, Scalar) and not re.search(r"`|\$\(", place.text):
            # `--lr $LR`: expanding it again finds where each part is written.
            scanner, state = Scanner(text_of_scalar(place)), self.state
            word = scanner.word(0, len(scanner.code), quoted=True)[0]
            self.state = State(state.given, state.folders)
            text, self.state = self.text(word), state
            if shown(text) == value.text:
                return (text[0]._replace(variable=text[0].variable or value), *text[1:])
        if not value.known:
            runs = re.findall(r"\$\{[^}]*\}|\$\[\[.*?\]\]|\$\w*|[^$]+", value.text) or ["$(...)"]
            doubts = [UNSET if run[0] == "$" else KNOWN for run in runs]
            if len(runs) > 1:
                return tuple(Piece(run, place, d) for run, d in zip(runs, doubts, strict=True))
            return (Piece(runs[0], place, UNSET, variable=value),)
        if " " in value.text and isinstance(place, Scalar) and place.text == value.text:
            text = text_of_scalar(place)
            return tuple(piece._replace(swept=True) for piece in text) if value.swept else text
        return (Piece(value.text, place, KNOWN, False, value, value.swept),)

    def assign(self, name: str, text: Text, key: Span, export: bool = False) -> None:
        old = self.state.variables.get(name)
        if (old and old.converts) or name in _SET_BY_BASH:
            text = (Piece(f"${name}", key, UNKNOWN),)
        if len(text) == 1 and text[0].variable is None:
            text = (text[0]._replace(variable=value_of(text, name, key)),)
        export = export or self.state.exports_all
        export = export or (old.exported if old else name in self.state.given)
        variable = Variable((text,), key, export, converts=bool(old and old.converts))
        if old and old.is_array:
            variable = old._replace(items=(text, *old.items[1:]))
        self.assigned.add(name)
        self.state.variables[name] = variable

    def forget(self, name: str, place: Span, doubt: int = UNSET) -> None:
        self.assign(name, (Piece(f"${name}", place, doubt),), place)
        if (variable := self.state.variables[name]).is_array:
            self.state.variables[name] = variable._replace(
                items=(doubted(variable.items[0], OUTPUT),)
            )

    def text(self, word: Word) -> Text:
        """Expand a word without splitting it into fields, as in an assignment."""
        pieces: list[Piece] = []
        for part in word:
            if isinstance(part, Literal):
                is_home = part.is_wild and part.text[0].text.startswith("~")
                pieces += doubted(part.text, UNKNOWN) if is_home else part.text
            else:
                items = self._expand(part)
                pieces += items[0] if len(items) == 1 else join(items, Piece(" ", self.place))
                self.pay_for(pieces)
        return tuple(filter(_has_text, pieces)) or tuple(pieces[:1]) or (Piece("", self.place),)

    def pay_for(self, text: Sequence[Piece]) -> None:
        size = sum([len(piece.text) for piece in text])
        if size > MAX_SHELL_CHARACTERS:
            raise over_limit("this text is", MAX_SHELL_CHARACTERS, "characters", self.place)
        if cost := len(text) // 8 + size // 200:
            self.budget.spend(cost, self.place)

    def pay_for_items(self, items: Sequence[Text]) -> None:
        self.budget.spend(len(items) // 8, self.place)

    def fields(self, word: Word) -> list[Text]:
        if len(word) == 1 and type(only := word[0]) is Literal and not only.is_wild:
            return [only.text]
        fields: list[list[Piece]] = [[]]
        for part in word:
            if isinstance(part, Literal):
                fields[-1] += doubted(part.text, MAYBE) if part.is_wild else part.text
                continue
            for index, item in enumerate(self._expand(part)):
                if index:
                    self.budget.spend(1, self.place)
                    fields.append([])
                self.pay_for(item)
                for piece in item if part.quoted else self._split(item, part):
                    if piece:
                        fields[-1].append(piece)
                    else:
                        fields.append([])
        return [tuple(filter(_has_text, field)) or (field[0],) for field in fields if field]

    def _split(self, text: Text, part: Part) -> Iterator[Piece | None]:
        """Split text into fields, with None between them. Quotes hold in `${A:+--name "$A"}`."""
        quoted: Text = ()
        if isinstance(part, Parameter) and part.operator[-1:] in ("-", "+") and " " in shown(text):
            quoted = self.text(tuple(each for each in part.operands[0] if each.quoted))
        separators: str | None = " \t\n"
        if (ifs := self.state.variables.get("IFS")) and ifs.items:
            separators = known(ifs.items[0])
            self.budget.spend(len(separators or "") // 20, self.place)
        for piece in text:
            if piece.doubt > MAYBE or separators is None:
                yield piece._replace(doubt=max(piece.doubt, UNSET if separators is None else 0))
            elif any(piece.place == each.place and piece.text == each.text for each in quoted):
                yield piece
            elif _splits_into_empty_fields(piece.text, separators):
                yield piece._replace(doubt=OUTPUT)
            elif piece.text:
                yield from _split_piece(piece, separators)

    def pattern(self, word: Word) -> str | None:
        texts = [(known(self.text((part,))), part.quoted) for part in word]
        if any(text is None for text, _ in texts):
            return None
        return "".join(glob.escape(text or "") if quoted else text or "" for text, quoted in texts)

    def calculate(self, expression: Text, place: Span) -> Text | None:
        inputs, results = [expression], dict[str, int]()

        def read(name: str) -> int:
            if name in results:
                return results[name]
            variable = self.variable(name)
            inputs.append(variable.items[0] if variable and variable.items else ())
            if not (text := known(inputs[-1])) or len(inputs) > 200:
                raise ValueError(name)
            return Calculator(read, results.__setitem__).evaluate(text)

        self.budget.spend(len(shown(expression)) // 4, place)
        try:
            if (text := known(expression)) is None:
                raise ValueError
            result = Calculator(read, results.__setitem__).evaluate(text)
        except (ValueError, ArithmeticError):
            for found in ASSIGNED.finditer(shown(expression)[:1000]):
                self.forget(found[1] or found[2], place, UNKNOWN)
            return None
        finally:
            self.depend_on(*inputs)
        for name, number in results.items():
            self.assign(name, computed(number, place, *inputs), place)
        return computed(result, place, *inputs)

    def depend_on(self, *texts: Text) -> None:
        self.computed_from.update(piece.place for text in texts for piece in text if piece.variable)

    def _expand(self, part: Part) -> tuple[Text, ...]:
        if isinstance(part, Literal):
            return (part.text,)
        if isinstance(part, Parameter):
            return self._parameter(part)
        if isinstance(part, Arithmetic):
            return (
                self.calculate(self.text(part.expression), part.written.place) or (part.written,),
            )
        output = self.capture(part.code)
        if doubt_of(output) == OUTPUT:
            return ((part.written,),)
        output = output or (Piece("", part.written.place),)
        return (cut(output, 0, len(shown(output).rstrip("\n"))),)

    def _parameter(self, part: Parameter) -> tuple[Text, ...]:
        place = part.written.place
        selector = known(self.text(part.subscript)) if part.subscript else None
        every = selector if selector in ("@", "*") else part.name if part.name in "@*" else ""
        items = self._items(part, every)
        if part.prefix == "!":
            name = known(items[0]) if items and not every else None
            if not (name and name.isidentifier()):
                return ((part.written._replace(doubt=OUTPUT if every else UNSET),),)
            return self._parameter(part._replace(name=name, prefix="", subscript=None))
        if part.prefix == "#":
            if items is None or any(doubt_of(item) > ASSUMED for item in items):
                return ((part.written,),)
            return (computed(len(items) if every else len(shown(sum(items, ()))), place, *items),)
        if part.operator[-1:] in ("-", "=", "+", "?"):
            items = self._defaulted(part, items)
        elif items is None:
            items = ((part.written._replace(doubt=UNSET),),)
        elif part.operator == ":" and every:
            bounds = self._bounds(part, items)
            shift = part.name in "@*"  # `$0` is the first of these
            if bounds and bounds.start >= shift:
                items = ((), *items)[bounds] if shift else items[bounds]
            else:
                items = tuple(doubted(item, MAYBE) for item in items)
        elif part.operator:
            items = tuple(self._edited(part, item) or (part.written,) for item in items)
        if every == "*" and len(items) > 1 and (ifs := self.variable("IFS")) and ifs.items:
            return ((part.written._replace(doubt=OUTPUT),),)  # IFS gives the separator
        if every == "*" and part.quoted:
            return (join(items, Piece(" ", place)),)
        return items if items or every else ((Piece("", place),),)

    def _items(self, part: Parameter, every: str) -> tuple[Text, ...] | None:
        """A parameter's items. None if nothing here sets it, and empty if it is surely unset."""
        name, arguments = part.name, self.state.arguments
        index: int | None = 0
        if name in "@*#" or (name.isdigit() and name != "0"):
            if arguments is None:
                self.reads_arguments = True
                return ((part.written,),) if name == "#" else None
            self.pay_for_items(arguments)
            items, index = arguments, int(name[:9]) - 1 if name.isdigit() else 0
            if name == "#":
                sure = all(doubt_of(item) <= ASSUMED for item in items)
                return (computed(len(items), part.written.place) if sure else (part.written,),)
        elif variable := self.variable(name):
            items = variable.items
            self.pay_for_items(items)
            if part.subscript and not every:
                number = self.calculate(self.text(part.subscript), part.written.place)
                index = int(shown(number)) if number else None
        elif special := self.special(name, part.written.place):
            return (special,)
        else:
            return None if name.isidentifier() else ((part.written,),)
        if every:
            return items
        # An item that is not known may be several, or none, and so moves those after it.
        before = items if index is None or index < 0 else items[:index]
        if index is None or any(doubt_of(item) in (MAYBE, UNSET, OUTPUT) for item in before):
            return ((part.written._replace(doubt=UNSET),),)
        return (items[index],) if -len(items) <= index < len(items) else ()

    def _defaulted(self, part: Parameter, items: tuple[Text, ...] | None) -> tuple[Text, ...]:
        sign, unset = part.operator[-1], (part.written._replace(doubt=UNSET),)
        if sign == "?":
            return items or ((part.written,),)
        if items is None:
            missing = None if self.is_set_elsewhere(part.name) or sign == "+" else True
        elif part.operator[0] == ":" and len(items) == 1:
            missing = is_empty(items[0])
        else:
            missing = None if items and doubt_of(items[0]) == UNSET else not items
        if missing is (sign == "+"):
            return () if sign == "+" else items or ()
        other = self.text(part.operands[0]) or (Piece("", part.written.place),)
        if missing is None:
            own = items[0] if items else unset
            other = doubted(other, MAYBE) if sign == "+" else either(own, other)
            other = unset if items is None and sign != "+" else other
        elif items is None:  # `${X:-}` only says that X may be absent
            other = (
                unset if is_empty(other) else doubted(other, KNOWN if self._is_closed else ASSUMED)
            )
        if sign == "=":
            self.assign(part.name, other, part.written.place)
        return (other,)

    def is_set_elsewhere(self, name: str) -> bool:
        return self.state.blind or _SET_AT_RUN_TIME.fullmatch(name) is not None

    def _bounds(self, part: Parameter, items: tuple[Text, ...]) -> slice | None:
        """The slice of `${A:start:length}`, if both numbers are known and count from the start."""
        numbers = [self.calculate(self.text(word), part.written.place) for word in part.operands]
        sizes = [int(shown(number)) if number else -1 for number in numbers]
        if min(sizes) < 0 or any(doubt_of(item) > ASSUMED for item in items):
            return None
        return slice(sizes[0], sum(sizes) if sizes[1:] else None)

    def _edited(self, part: Parameter, item: Text) -> Text | None:
        """Apply an operator such as `${A%.sh}`, `${A/x/y}`, `${A:1:2}` or `${A^^}`."""
        text, operator = known(item), part.operator
        self.depend_on(item)
        if text is None or (pattern := self.pattern(part.operands[0])) is None:
            return None
        result = None
        if operator == ":":
            result = text[bounds] if (bounds := self._bounds(part, (item,))) else None
        elif operator in ("^^", ",,") and not pattern:
            result = text.upper() if operator == "^^" else text.lower()
        elif operator in ("/", "//") and pattern and not re.search(r"[*?[]", pattern):
            new = known(self.text(part.operands[1])) if part.operands[1:] else ""
            if new is not None and "&" not in new and len(new) * len(text) < MAX_SHELL_CHARACTERS:
                result = text.replace(pattern, new, 1 if operator == "/" else -1)
        elif operator[0] in "#%" and len(text + pattern) < _LONGEST_MATCHED:
            self.budget.spend(len(text) // 4, part.written.place)
            cuts = [(text[:n], text[n:]) for n in range(len(text) + 1)]
            cuts = cuts if operator[0] == "#" else [(end, start) for start, end in reversed(cuts)]
            found = [(matches(gone, pattern), kept) for gone, kept in cuts]
            kept = [kept for status, kept in found if status] or [text]
            result = None if found[0][0] is None else kept[0 if len(operator) == 1 else -1]
        return None if result is None else computed(result, part.written.place, item)


def _has_text(piece: Piece) -> bool:
    return bool(piece.text) or piece.doubt == MAYBE


@lru_cache(maxsize=1024)
def _separator(characters: str) -> re.Pattern[str]:
    return re.compile(f"[{re.escape(characters)}]+" if characters else r"(?!)")


def _splits_into_empty_fields(text: str, separators: str) -> bool:
    """Whether splitting makes an empty field, as `a,,b` does under `IFS=,`."""
    marks = [mark for mark in separators if not mark.isspace()]
    if not marks:
        return False
    mark = f"[{re.escape(''.join(marks))}]"
    return re.search(rf"(^|{mark})\s*{mark}", text) is not None


def _split_piece(piece: Piece, separators: str) -> Iterator[Piece | None]:
    done = 0
    for found in _separator(separators).finditer(piece.text):
        if found.start() > done:
            yield piece.cut(done, found.start())
        yield None
        done = found.end()
    if done < len(piece.text):
        yield piece.cut(done, len(piece.text))
