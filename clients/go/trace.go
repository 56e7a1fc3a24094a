package wakeq

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// traceNotes is the W3C trace context of ctx as job notes, or nil if it has none.
func traceNotes(ctx context.Context) map[string]string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return nil
	}
	notes := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, notes)
	return notes
}

// withTrace makes the producer's span, if the notes name one, the remote parent in ctx.
func withTrace(ctx context.Context, notes map[string]string) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier(notes))
}
