"""Turns the coroutines that hold the client's logic into plain functions.

The logic is written once, as `async def`. For threads it runs over primitives that block instead
of suspending, so a single `send` takes a coroutine to its end, with no event loop.
"""

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate


def run(coroutine: Any) -> Any:
    """The value of a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise RuntimeError("a blocking call tried to suspend")


def _iterate[R](items: AsyncIterator[R]) -> Iterator[R]:
    while True:
        try:
            yield run(anext(items))
        except StopAsyncIteration:
            return


def wrapped[**P, Inner, R](
    method: Callable[Concatenate[Any, P], Inner], wrap: Callable[[Inner], R]
) -> Callable[Concatenate[Any, P], R]:
    """A method that calls `method` on its object's `_inner`, and wraps what that returns."""

    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return wrap(method(self._inner, *args, **kwargs))

    functools.update_wrapper(call, method, ("__name__", "__doc__"))
    return call


def blocking[**P, R](
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[Any, P], R]:
    return wrapped(method, run)


def blocking_iterator[**P, R](
    method: Callable[Concatenate[Any, P], AsyncIterator[R]],
) -> Callable[Concatenate[Any, P], Iterator[R]]:
    return wrapped(method, _iterate)
