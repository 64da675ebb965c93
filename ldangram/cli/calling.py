"""Turn a command's options into a public function's keywords, and call it."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields
from typing import Any, TypeVar

from ..text.options import TextOptions

Result = TypeVar("Result")


def _take_fields(kind: type, given: dict[str, Any]) -> dict[str, Any]:
    return {field.name: given.pop(field.name) for field in fields(kind) if field.name in given}


def call(function: Callable[..., Result], **given: Any) -> Result:
    """Call `function` with a command's arguments and options as its keywords.

    The options for reading text are gathered into `options`. Those for running, which always
    include --quiet, are gathered into `resources`. A repeatable option that was left out is None.
    """
    from ..engine import Progress, Resources
    from ..jit import on_first_compile

    keywords = {name: None if value == () else value for name, value in given.items()}
    if reading := _take_fields(TextOptions, keywords):
        keywords["options"] = TextOptions(**reading)
    running = _take_fields(Resources, keywords)
    running["progress"] = not keywords.pop("quiet", True)
    on_first_compile(Progress(running["progress"]).say)
    with ExitStack() as stack:
        if (address := keywords.pop("scheduler", None)) is not None:
            from ..engine.cluster import connect

            running["client"] = stack.enter_context(connect(address))
        if "quiet" in given:
            keywords["resources"] = Resources(**running)
        return function(**keywords)
