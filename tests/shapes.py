"""Holds every call that the tests make to the shapes in its function's annotations.

jaxtyping's own import hook would also tell NumPy's arrays from JAX's, which gmjax takes alike, and
would refuse a bad input before gmjax's own message could. This checks shapes alone, after a call
has succeeded.
"""

import ast
import functools
import inspect
import sys
import types
import typing
from importlib.machinery import PathFinder, SourceFileLoader

import jaxtyping

mismatches = set()


def install():
    sys.meta_path.insert(0, _Finder)


def checked(function):
    if not any(map(_has_a_shape, inspect.get_annotations(function).values())):
        return function
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checking(*args, **kwargs):
        result = function(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments | {"return": result}
        with jaxtyping.jaxtyped("context"):
            for name, annotation in function.__annotations__.items():
                if name in given and not _fits(given[name], annotation, given):
                    shapes = {x: getattr(y, "shape", None) for x, y in given.items()}
                    mismatches.add(
                        (f"{function.__module__}.{function.__qualname__}", name, str(shapes))
                    )
                    break
        return result

    return checking


def _has_a_shape(annotation):
    return hasattr(annotation, "dim_str") or any(map(_has_a_shape, typing.get_args(annotation)))


def _fits(value, annotation, given):
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is tuple and isinstance(value, tuple) and ... not in parts:
        return all(_fits(x, part, given) for x, part in zip(value, parts, strict=True))
    if origin in (typing.Union, types.UnionType):
        arrays = [part for part in parts if hasattr(part, "dim_str")]
        return not arrays or any(_fits(value, part, given) for part in arrays)
    if not (hasattr(annotation, "dim_str") and hasattr(value, "shape") and hasattr(value, "dtype")):
        return True
    dims = annotation.dim_str.format(**given)
    return isinstance(value, jaxtyping.Shaped[typing.Any, dims])


class _Loader(SourceFileLoader):
    def get_code(self, name):  # past the cached bytecode, which is neither read nor written
        tree = ast.parse(self.get_data(self.path))
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                decorator = ast.Name("_shapes_checked", ast.Load())
                node.decorator_list.append(ast.copy_location(decorator, node))
        return compile(tree, self.path, "exec", dont_inherit=True)

    def exec_module(self, module):
        module._shapes_checked = checked
        super().exec_module(module)


class _Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        spec = name.startswith("gmjax.") and super().find_spec(name, path, target)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin)
        return spec or None
