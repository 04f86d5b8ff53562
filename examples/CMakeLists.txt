# The C++ example checks its own results, and so is also a test.
add_executable(example_mlp mlp.cpp)
target_link_libraries(example_mlp PRIVATE hostjit::hostjit)
add_test(NAME example_mlp COMMAND example_mlp)
