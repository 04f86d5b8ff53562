# The examples check their own results, and so are also tests. This folder also builds by itself,
# against an installed hostjit.
cmake_minimum_required(VERSION 3.25)
project(hostjit_examples LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(hostjit 0.1 REQUIRED)
  enable_testing()
endif()

foreach(source mlp.cpp framework.cpp embed.c)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE hostjit::hostjit)
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES ENVIRONMENT HOSTJIT_CACHE=0)
endforeach()

# It takes a saved model, so pytest runs it.
add_executable(example_generate generate.c)
target_link_libraries(example_generate PRIVATE hostjit::hostjit)
