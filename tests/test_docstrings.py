"""The docstrings are the reference, so each must match its signature."""

import ast
import inspect
import re
import textwrap
from dataclasses import fields, is_dataclass

import pytest

import ldangram

NOT_CONSTRUCTED_BY_USERS = (ldangram.Document, ldangram.DecodingView)


def public_objects():
    """Each public function and class, and each class's public methods and properties."""
    for name in ldangram.__all__:
        yield name, (value := getattr(ldangram, name))
        for member in vars(value) if inspect.isclass(value) else ():
            method = getattr(value, member)
            if not member.startswith("_") and (callable(method) or isinstance(method, property)):
                yield f"{name}.{member}", method


def described(docstring, heading):
    """The names that a section of a Google-style docstring describes."""
    section = re.search(rf"^{heading}:\n((?: {{4}}.*\n?)+)", docstring, re.MULTILINE)
    return re.findall(r"^ {4}\**(\w+):\s+\S", section[1], re.MULTILINE) if section else []


def faults(value):
    docstring = inspect.cleandoc(value.__doc__ or "")
    if not docstring:
        yield "no docstring"
    if is_dataclass(value):
        if sorted(described(docstring, "Attributes")) != sorted(f.name for f in fields(value)):
            yield "Attributes"
        return
    function = vars(value).get("__init__") if inspect.isclass(value) else value
    if not inspect.isroutine(function) or value in NOT_CONSTRUCTED_BY_USERS:
        return
    signature = inspect.signature(function)
    if described(docstring, "Args") != [name for name in signature.parameters if name != "self"]:
        yield "Args"
    # Google's style lets a summary that starts with the verb stand for the section.
    has_result = re.search(r"\A(Return|Yield)s? |^(Returns|Yields):\n +\S", docstring, re.MULTILINE)
    if bool(has_result) != (signature.return_annotation not in (None, "None")):
        yield "Returns"
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
        raised = ast.unparse(node.exc) if isinstance(node, ast.Raise) and node.exc else ""
        error = re.match(r"\w+Error\b", raised)
        if error and error[0] not in described(docstring, "Raises"):
            yield "Raises"


def test_every_public_parameter_result_and_error_is_described():
    objects = dict(public_objects())
    assert {"train", "Model.score", "Model.order", "Cutoffs.load"} <= objects.keys()
    assert not [(name, fault) for name, value in objects.items() for fault in faults(value)]


def test_a_docstring_that_leaves_things_out_is_caught():
    def vague(count: int) -> int:
        """Do something."""
        raise ValueError(count)

    assert list(faults(vague)) == ["Args", "Returns", "Raises"]


def test_private_names_are_not_offered():
    with pytest.raises(AttributeError):
        _ = ldangram.Scorer
