# The C++ benchmarks.
add_executable(bench_planner planner.cpp)
target_link_libraries(bench_planner PRIVATE hostjit_analysis)
