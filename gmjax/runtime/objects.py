"""What can be seen of any Python object's state."""

import inspect
import types
from typing import Any

_IMMUTABLE_TYPE = 1 << 8  # the flag of most classes that are written in C


def attributes(thing: object) -> dict[str, Any]:
    """Those in its dictionary and those in its slots."""
    held = {name: getattr(thing, name) for name in slots(thing) if hasattr(thing, name)}
    return dict(getattr(thing, "__dict__", {})) | held


def slots(thing: object) -> list[str]:
    bases = (base for base in type(thing).__mro__ if "__slots__" in vars(base))
    members = (member for base in bases for member in vars(base).items())
    return [name for name, x in members if isinstance(x, types.MemberDescriptorType)]


def is_native(thing: object) -> bool:
    """Whether it can hold state in C, which its attributes do not show."""
    return any(
        base.__flags__ & _IMMUTABLE_TYPE or inspect.isbuiltin(vars(base).get("__new__"))
        for base in type(thing).__mro__[:-1]
        if base.__module__ != "typing"
    )
