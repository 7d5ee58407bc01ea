"""How a blocking class is made from an async one: each member is named once, and keeps its signature and docstring."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from logbroker.client.portal import Portal

P = ParamSpec("P")
T = TypeVar("T")
OriginalT = TypeVar("OriginalT")


class Twin(Generic[OriginalT]):
    """Stands for an object that lives in the portal's loop."""

    __slots__ = ("_original", "_portal")

    def __init__(self, portal: Portal, original: OriginalT) -> None:
        self._portal = portal
        self._original = original


class Shown(Generic[T]):
    """The original's property of the same name. It can still be read after the block."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, twin: Twin[Any] | None, owner: type | None = None) -> T:
        if twin is None:
            return self  # type: ignore[return-value]
        with twin._portal.turn:
            value: T = getattr(twin._original, self._name)
        return value

    def __set__(self, twin: Twin[Any], value: "Shown[T]") -> None:
        raise AttributeError(f"{self._name} cannot be set")


def waited(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    """For an async method."""

    @wraps(method)
    def call(self: Twin[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._portal.call(partial(method, self._original, *args, **kwargs))

    return call


def on_the_loop(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """For a plain method, which may wake tasks."""

    @wraps(method)
    async def in_task(original: object, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return method(original, *args, **kwargs)

    return waited(in_task)


def giving(
    method: Callable[Concatenate[Any, P], OriginalT], make_twin: Callable[[Portal, OriginalT], T]
) -> Callable[Concatenate[Any, P], T]:
    """For a blocking method whose result needs a twin too."""

    @wraps(method)
    def call(self: Twin[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return make_twin(self._portal, method(self, *args, **kwargs))

    return call


def iterated(method: Callable[Concatenate[Any, P], AsyncIterator[T]]) -> Callable[Concatenate[Any, P], Iterator[T]]:
    """For an async generator. Each step is a task of its own, so no nursery or cancel scope may span a `yield`."""

    @wraps(method)
    def iterate(self: Twin[Any], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return _steps(self._portal, method(self._original, *args, **kwargs))

    return iterate


def entered(
    method: Callable[Concatenate[Any, P], AbstractAsyncContextManager[OriginalT]],
    make_twin: Callable[[Portal, OriginalT], T],
) -> Callable[Concatenate[Any, P], AbstractContextManager[T]]:
    """For a method that gives an `async with` block."""

    @wraps(method)
    def enter(self: Twin[Any], /, *args: P.args, **kwargs: P.kwargs) -> AbstractContextManager[T]:
        return _giving(self._portal.enter(method(self._original, *args, **kwargs)), partial(make_twin, self._portal))

    return enter


def opened(
    function: Callable[P, AbstractAsyncContextManager[OriginalT]], make_twin: Callable[[Portal, OriginalT], T]
) -> Callable[P, AbstractContextManager[T]]:
    """For a function that gives the outermost block, which gets a loop of its own."""

    @wraps(function, assigned=("__name__", "__qualname__", "__doc__"))
    def open_(*args: P.args, **kwargs: P.kwargs) -> AbstractContextManager[T]:
        portal = Portal()
        return _giving(portal.open(function(*args, **kwargs)), partial(make_twin, portal))

    open_.__module__ = make_twin.__module__
    return open_


@contextmanager
def _giving(block: AbstractContextManager[OriginalT], make_twin: Callable[[OriginalT], T]) -> Iterator[T]:
    with block as original:
        yield make_twin(original)


def _steps(portal: Portal, source: Any) -> Iterator[Any]:
    try:
        while True:
            yield portal.call(source.__anext__)
    except StopAsyncIteration:
        return
    except GeneratorExit:
        portal.start(source.aclose)
        raise
