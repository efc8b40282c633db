"""The benchmark whose workloads are drawn from a seed, so that nothing can be tuned to them."""
