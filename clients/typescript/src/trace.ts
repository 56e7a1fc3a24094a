// W3C trace context travels in a job's notes. Without an OpenTelemetry SDK these calls do nothing.
import { context, propagation, ROOT_CONTEXT } from "@opentelemetry/api";

export type Notes = Record<string, string>;

/** Adds the active trace context, or else the one in `inherited`, unless `notes` has its own. */
export function withTraceContext(notes: Notes, inherited?: Notes): Notes {
  if (notes.traceparent !== undefined) return notes;
  const active: Notes = {};
  propagation.inject(context.active(), active);
  const { traceparent, tracestate } = active.traceparent ? active : (inherited ?? active);
  if (traceparent === undefined) return notes;
  return { traceparent, ...(tracestate && { tracestate }), ...notes };
}

export function inTraceContext<T>(notes: Notes, run: () => T): T {
  if (notes.traceparent === undefined) return run();
  return context.with(propagation.extract(ROOT_CONTEXT, notes), run);
}
