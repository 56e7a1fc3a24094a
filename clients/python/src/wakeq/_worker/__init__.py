"""The working side: `Worker`, its stream, and the places where handlers run."""
