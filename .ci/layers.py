"""Checks that each part of gmjax imports only the parts below it, and only declared libraries."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

BASE = {"compiling", "devices", "errors", "files", "progress", "__version__"}
MAY_IMPORT = {
    "cache": set(),
    "compiling": set(),
    "devices": {"errors"},
    "errors": set(),
    "files": {"errors"},
    "progress": set(),
    "results": set(),
    "kernels": set(),
    "agents": BASE | {"kernels"},
    "envs": BASE,
    "training": BASE | {"kernels", "agents", "envs"},
    "analysis": BASE | {"kernels", "agents", "envs", "training", "results"},
    "report": BASE | {"results"},
}
TOP = {
    "__init__",
    "__main__",
    "cli",
    "diagnosis",
    "tracking",
}  # these join the others, and may import any
JAX = {"jax", "jaxtyping", "numpy"}
LIBRARIES = JAX | {
    "flax",
    "optax",
    "orbax",
    "scipy",
    "sklearn",
    "matplotlib",
    "PIL",
    "typer",
    "rich",
    # Extras, imported only by the modules that need them.
    "mujoco",
    "brax",
}


def imports(file: Path) -> Iterator[tuple[int, list[str]]]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = [] if isinstance(node, ast.Import) else (node.module or ".").split(".")
            for alias in node.names:
                yield node.lineno, prefix + alias.name.split(".")


def faults(package: Path) -> Iterator[str]:
    for file in sorted(package.rglob("*.py")):
        part = file.relative_to(package).parts[0].removesuffix(".py")
        libraries = (JAX if part == "kernels" else LIBRARIES) | sys.stdlib_module_names
        for line, (root, *inner) in imports(file):
            if root != package.name:
                allowed = root in libraries
            else:
                allowed = part in TOP or bool({*inner[:1]} & {part, *MAY_IMPORT.get(part, ())})
            if not allowed:
                yield f"{file}:{line}: {part} may not import {'.'.join([root, *inner])}"


if __name__ == "__main__":
    found = list(faults(Path(__file__).parent.parent / "gmjax"))
    print("\n".join(found) or "The import layers hold.")
    sys.exit(bool(found))
