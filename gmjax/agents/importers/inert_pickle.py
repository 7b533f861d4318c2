"""Reads a pickle as plain data. Nothing that it names is imported, built or called.

`pickle.Unpickler` is not used, even restricted: it still sets attributes on the objects it is
given, hashes keys of any depth, and allocates whatever a memo index asks for.
"""

import dataclasses
import io
import pickletools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from gmjax.errors import InputError

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES", "BYTEARRAY8"),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Global:
    """A class or function that the pickle names."""

    name: str


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Call:
    """A call that the pickle asks for, recorded and not made."""

    name: str
    arguments: tuple[Any, ...]


class Pickle(NamedTuple):
    """What was saved, and the ids of everything that it keeps outside the pickle."""

    contents: Any
    references: list[Any]


def read_pickle(stream: io.BytesIO, allowed: Callable[[str], bool]) -> Pickle:
    """The next pickle in `stream`, refused if it names anything that is not `allowed`.

    Ordered dictionaries become dictionaries, sets lists, and persistent references their ids.
    """
    machine = _Machine(allowed)
    try:
        # Damaged text makes the decoder warn of bad escapes.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            for opcode, argument, _ in pickletools.genops(stream):
                machine.step(opcode.name, argument)
        return Pickle(machine.stack.pop(), machine.references)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError("its index of tensors is cut off or damaged.") from None


class _Machine:
    def __init__(self, allowed: Callable[[str], bool]) -> None:
        self.allowed = allowed
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.references: list[Any] = []
        self.memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "BINPERSID":
                self.references.append(stack[-1])
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case "MARK":
                self.marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "TUPLE" | "FROZENSET":
                stack.append(self._pop_to_mark())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(self._pop(int(opcode[-1])))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
                if not isinstance(stack[-1], Call):
                    stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
                pairs = zip(items[::2], items[1::2], strict=True)
                if not isinstance(stack[-1], Call):
                    # Tensors are named by strings; other keys number the optimizer's state.
                    stack[-1].update({key: value for key, value in pairs if isinstance(key, str)})
            case "GLOBAL":
                stack.append(self._global(*argument.split(" ")))
            case "STACK_GLOBAL":
                stack.append(self._global(*self._pop(2)))
            case "REDUCE" | "NEWOBJ":
                function, arguments = self._pop(2)
                if not isinstance(arguments, tuple):
                    raise TypeError
                is_dict = function.name == "collections.OrderedDict"
                stack.append({} if is_dict else Call(function.name, arguments))
            case "BUILD":
                stack.pop()  # an object's attributes, which are never weights
            case _:
                raise ValueError(opcode)

    def _global(self, module: str, attribute: str) -> Global:
        name = ".".join((module, attribute))
        if not self.allowed(name):
            raise InputError(
                f"it would run code ({name[:80]!r}). Save only the model's state_dict()."
            )
        return Global(name)

    def _pop(self, count: int) -> tuple[Any, ...]:
        return tuple(reversed([self.stack.pop() for _ in range(count)]))

    def _pop_to_mark(self) -> tuple[Any, ...]:
        return self._pop(len(self.stack) - self.marks.pop())
