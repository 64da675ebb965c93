"""`signatures.json`: every kernel that the package calls, with each set of types that it gets.

A line is a call, such as `numeric.sorting.tally(int32_1C, int64_1C)`. An array is its dtype, then
its dimensions, its layout, `r` if it is read-only and `u` if it is unaligned. A kernel that is
called by its address is wrapped in `far(...)`.

The section `other` has most lines. Each of the rest is what a common job always needs, in the order
that it needs them. `pytest --list-kernels` adds to `other` whatever the tests call and it lacks.
A line that a change has outdated fails the tests, or `ldangram compile`: edit it or delete it.
"""

import ast
import json
import pkgutil
import re
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba import types

from .pinning import PinnedType

LIST = Path(__file__).with_suffix(".json")
_NAMED = {"none": types.none, "bytes": numba.typeof(b""), "bool": types.boolean}


class Request(NamedTuple):
    kernel: Any
    form: str  # the kernel's attribute that compiles it
    signature: tuple[Any, ...]


def sections() -> dict[str, list[str]]:
    return json.loads(LIST.read_text())


def _call(target: Any, kinds: Any) -> str:
    name = f"{target.__module__}.{target.__qualname__}".removeprefix("ldangram.")
    return f"{name}({', '.join(map(_spell, kinds))})"


def _spell(kind: Any) -> str:
    if isinstance(kind, PinnedType):
        return f"pinned({_spell(kind.value_type)})"
    if isinstance(kind, types.BaseNamedTuple):
        return _call(kind.instance_class, kind)
    if isinstance(kind, types.BaseTuple):
        return f"[{', '.join(map(_spell, kind))}]"
    if isinstance(kind, types.Array):
        flags = "r" * (not kind.mutable) + "u" * (not kind.aligned)
        return f"{kind.dtype}_{kind.ndim}{kind.layout}{flags}"
    return "bytes" if kind == _NAMED["bytes"] else str(kind)


def to_line(request: Request) -> str:
    call = _call(request.kernel, request.signature)
    return f"far({call})" if request.form == "for_address" else call


def _target(call: Any) -> Any:
    return pkgutil.resolve_name(f"ldangram.{ast.unparse(call.func)}")


def _scalar(name: str) -> Any:
    return _NAMED[name] if name in _NAMED else getattr(types, name)


def _kind(node: Any) -> Any:
    if isinstance(node, ast.List):
        return types.BaseTuple.from_types(list(map(_kind, node.elts)))
    if isinstance(node, ast.Call):
        parts = list(map(_kind, node.args))
        if ast.unparse(node.func) == "pinned":
            return PinnedType(*parts)
        fields = _target(node)._make(parts)  # It raises if the class has gained or lost a field.
        return types.BaseTuple.from_types(list(fields), type(fields))
    if array := re.fullmatch(r"(\w+)_(\d)([CFA])(r?)(u?)", node.id):
        dtype, dimensions, layout, is_fixed, is_unaligned = array.groups()
        flags = {"readonly": bool(is_fixed), "aligned": not is_unaligned}
        return types.Array(_scalar(dtype), int(dimensions), layout, **flags)
    return _scalar(node.id)


def from_line(line: str) -> Request:
    call: Any = ast.parse(line, mode="eval").body
    form, call = ("for_address", call.args[0]) if line.startswith("far(") else ("for_python", call)
    return Request(_target(call), form, tuple(map(_kind, call.args)))
