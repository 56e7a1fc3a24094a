"""Messages and stubs for the whole API, generated from proto/wakeq/v1."""
