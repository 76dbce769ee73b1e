"""Benchmarks. Run one with `./build.sh bench NAME`."""
