"""Carries OpenTelemetry's current span from producer to handler, as W3C notes on the job."""

from collections.abc import Mapping

from opentelemetry import context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_w3c = TraceContextTextMapPropagator()


def current_notes() -> dict[str, str]:
    notes: dict[str, str] = {}
    if context.get_current():
        _w3c.inject(notes)
    return notes


def adopt(notes: Mapping[str, str]) -> None:
    """Makes a job's span current. Each run has its own `contextvars.Context`, so it ends there."""
    if "traceparent" in notes:
        context.attach(_w3c.extract(dict(notes)))
