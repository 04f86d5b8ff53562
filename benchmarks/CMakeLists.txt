# The C++ benchmarks.
