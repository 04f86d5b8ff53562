# The command line, which uses only the public headers.
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(hostjit_cli ${sources})
target_link_libraries(hostjit_cli PRIVATE hostjit::hostjit CLI11::CLI11 fmt::fmt)
set_target_properties(hostjit_cli PROPERTIES
  OUTPUT_NAME hostjit RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
