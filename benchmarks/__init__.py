"""Speed and memory, measured beside a peer. Run each as `python -m benchmarks.<name>`."""
