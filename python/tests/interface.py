"""Prints the package's public names and signatures, for api/python.txt."""

import importlib
import inspect
import typing


def keywords(function):
    """Its parameters, with the keys that its `**settings` may have."""
    for parameter in inspect.signature(function).parameters.values():
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            yield from (f"{key}=..." for key in typing.get_args(parameter.annotation)[0].__annotations__)
        else:
            mark = {parameter.KEYWORD_ONLY: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
            yield mark + parameter.name + ("" if parameter.default is parameter.empty else f"={parameter.default!r}")


def describe(name, item):
    if inspect.isclass(item):
        yield name
        own = [kind for kind in item.__mro__ if kind.__module__.startswith("nearwarp")]
        members = {member for kind in own for member in [*vars(kind), *inspect.get_annotations(kind)]}
        for member in sorted(members):
            if not member.startswith("_") or member in ("__init__", "__len__", "__contains__", "__enter__"):
                yield from describe(f"{name}.{member}", getattr(item, member, None))
    elif inspect.isfunction(item) or inspect.ismethod(item):
        yield f"{name}({', '.join(keywords(item))})"
    else:
        yield name


for module in map(importlib.import_module, ["nearwarp", "nearwarp.torch", "nearwarp.sklearn", "nearwarp.ray"]):
    for public in sorted(module.__all__):
        print(*describe(f"{module.__name__}.{public}", getattr(module, public)), sep="\n")
