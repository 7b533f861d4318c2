"""Reads a pickle as plain data. Nothing that it names is imported, built or called.

`pickle.Unpickler` is not used, even restricted: it still sets attributes on the objects it is
given, hashes keys of any depth, and allocates whatever a memo index asks for.
"""

import dataclasses
import io
import pickletools
import re
import warnings
from typing import Any, NamedTuple

import numpy as np

from gmjax.errors import InputError

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Global:
    """A class or function that the pickle names."""

    name: str


@dataclasses.dataclass(eq=False, repr=False)
class Call:
    """A call that the pickle asks for, recorded and not made.

    `state` is what the result's attributes would be set from, and `items` what it would be given
    as a dictionary.
    """

    name: str
    arguments: tuple[Any, ...]
    state: Any = None
    items: dict[str, Any] = dataclasses.field(default_factory=dict)


class Pickle(NamedTuple):
    """What was saved, and the ids of everything that it keeps outside the pickle."""

    contents: Any
    references: list[Any]


def read_pickle(stream: io.BytesIO, what: str) -> Pickle:
    """The next pickle in `stream`. `what` names it if it is damaged.

    Ordered dictionaries become dictionaries, sets lists, and persistent references their ids.
    """
    machine = _Machine()
    try:
        # Damaged text makes the decoder warn of bad escapes.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            for opcode, argument, _ in pickletools.genops(stream):
                machine.step(opcode.name, argument)
        return Pickle(machine.stack.pop(), machine.references)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{what} is cut off or damaged.") from None


def as_array(value: Any) -> np.ndarray:
    """The numbers of a pickled NumPy array or scalar, or of Python's number; else ValueError."""
    match value:
        case bool() | int() | float():
            return np.asarray(value)
        case Call(name, (dtype, data)) if name.endswith("multiarray.scalar"):
            shape, order = (), "C"
        case Call(name, _, (_, shape, dtype, fortran, data)) if name.endswith("._reconstruct"):
            order = "F" if fortran else "C"
        case Call(name, (data, dtype, shape, order)) if name.endswith("._frombuffer"):
            pass
        case Call(name, (data, dtype, shape, "K", axes)) if name.endswith("._frombuffer"):
            return as_array(Call(name, (data, dtype, shape, "C"))).transpose(axes)
        case _:
            raise ValueError("not an array")
    match data:  # as protocol 2, which torch.save uses, spells bytes
        case Call("_codecs.encode", (str(text), "latin1")):
            data = text.encode("latin1")
    return np.frombuffer(data, as_dtype(dtype)).reshape(shape, order=order)  # type: ignore


def as_dtype(value: Any) -> np.dtype:
    """A pickled NumPy type of plain numbers; else ValueError."""
    match value:
        case Call("numpy.dtype", (str(code), *_), (_, "<" | ">" | "|" as order, *_)):
            if re.fullmatch(r"b1|[iu][1248]|f[248]", code):
                return np.dtype(order + code)
    raise ValueError("not a type of numbers")


class _Machine:
    def __init__(self) -> None:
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
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._pop_to_mark()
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
                target = stack[-1].items if isinstance(stack[-1], Call) else stack[-1]
                pairs = zip(items[::2], items[1::2], strict=True)
                target.update({str(k): value for k, value in pairs if isinstance(k, str | int)})
            case "GLOBAL":
                stack.append(Global(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(Global(".".join(self._pop(2))))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                function, arguments, *_ = self._pop(3 if opcode == "NEWOBJ_EX" else 2)
                if not isinstance(arguments, tuple):
                    raise TypeError
                is_dict = function.name == "collections.OrderedDict"
                stack.append({} if is_dict else Call(function.name, arguments))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Call):
                    stack[-1].state = state
            case _:
                raise ValueError(opcode)

    def _pop(self, count: int) -> tuple[Any, ...]:
        return tuple(reversed([self.stack.pop() for _ in range(count)]))

    def _pop_to_mark(self) -> tuple[Any, ...]:
        return self._pop(len(self.stack) - self.marks.pop())
