# The C++ benchmarks.
find_package(Threads REQUIRED)

add_executable(bench_planner planner.cpp)
target_link_libraries(bench_planner PRIVATE hostjit_analysis)

add_library(null_driver MODULE null_driver.cpp)
add_executable(bench_launches launches.cpp)
target_link_libraries(bench_launches PRIVATE hostjit::hostjit spdlog::spdlog ${CMAKE_DL_LIBS})
target_compile_definitions(bench_launches PRIVATE NULL_DRIVER="$<TARGET_FILE:null_driver>")
add_dependencies(bench_launches null_driver)

add_executable(bench_embedding embedding.cpp)
target_link_libraries(bench_embedding PRIVATE hostjit::hostjit fmt::fmt Threads::Threads)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(bench_micro micro.cpp)
  target_link_libraries(bench_micro PRIVATE hostjit_api benchmark::benchmark)
  # It measures the peak of the machine that builds it.
  target_compile_options(bench_micro PRIVATE -march=native -ffp-contract=fast)
endif()
