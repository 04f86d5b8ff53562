# The examples check their own results, and so are also tests.
foreach(source mlp.cpp framework.cpp embed.c)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE hostjit::hostjit)
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()
# The C++ example checks its own results, and so is also a test.
add_executable(example_mlp mlp.cpp)
target_link_libraries(example_mlp PRIVATE hostjit::hostjit)
add_test(NAME example_mlp COMMAND example_mlp)
set_tests_properties(example_mlp PROPERTIES ENVIRONMENT HOSTJIT_CACHE=0)
