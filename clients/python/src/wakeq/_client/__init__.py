"""The producing and managing side: `Client` and `AsyncClient`."""
