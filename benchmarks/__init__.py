"""Side-by-side measurements. `make bench` runs them all; docs/benchmarks.md explains them."""
