"""Speed beside the peer. Run `python -m benchmarks`."""
