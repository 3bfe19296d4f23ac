"""Each workload beside its peers: `python -m benchmarks --help`."""
