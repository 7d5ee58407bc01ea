"""Finding and calling the function that MODULE:FUNCTION names."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from typing import Any

import trio
import typer

from logbroker.tools.failure import Failure


def find_function(spec: str) -> Callable[[Any], Any]:
    module_name, _, name = spec.partition(":")
    if not all(word.isidentifier() for word in name.split(".")) or not all(module_name.split(".")):
        raise typer.BadParameter(f"{spec!r} is not MODULE:FUNCTION, such as tasks:send; a command goes after --")
    if module_name.endswith(".py") or os.sep in module_name:
        dotted = os.path.normpath(module_name).removesuffix(".py").replace(os.sep, ".").lstrip(".")
        raise typer.BadParameter(f"name a module and not a file, as in {dotted}:{name}")
    sys.path.insert(0, os.getcwd())
    try:
        module = import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            advice = "Run this in the folder that holds it, or add that folder to PYTHONPATH."
            raise Failure(f"there is no module {module_name}", advice) from error
        raise Failure(f"cannot import {module_name}: {type(error).__name__}: {error}", _place_of(error)) from error
    try:
        function: Callable[[Any], Any] = attrgetter(name)(module)
    except AttributeError:
        # The file shows when the name belongs to some other module, such as Python's own `email`.
        raise Failure(f"{getattr(module, '__file__', None) or module_name} has no {name}") from None
    try:
        inspect.signature(function).bind("job")
    except TypeError:
        raise Failure(f"{spec} is not a function that takes one argument, the job") from None
    except ValueError:
        pass  # Some built-in functions have no signature.
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise Failure(f"{spec} yields, so calling it would run none of it")
    return function


async def call_function(function: Callable[[Any], Any], threads: trio.CapacityLimiter, job: object) -> object:
    """A cancellation leaves a plain function to run on, and to count against `threads` until it ends."""
    if inspect.iscoroutinefunction(function):
        return await function(job)
    result = await trio.to_thread.run_sync(function, job, abandon_on_cancel=True, limiter=threads)
    return await result if inspect.isawaitable(result) else result


def _place_of(error: BaseException) -> str | None:
    if isinstance(error, SyntaxError):
        return f"See {error.filename}, line {error.lineno}."
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f"See {frames[-1].filename}, line {frames[-1].lineno}." if frames else None
