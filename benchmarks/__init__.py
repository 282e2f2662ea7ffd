"""Speed and memory beside other toolkits. docs/benchmarks.md has the method and the figures."""
