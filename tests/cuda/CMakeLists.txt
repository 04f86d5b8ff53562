# The stand-in for the CUDA driver, cuBLAS and NCCL, and the tests that ctest runs on it.
find_package(fmt REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS stand_in/*.cpp)
add_library(cuda_stand_in SHARED ${sources})
target_include_directories(cuda_stand_in PRIVATE stand_in)
target_link_libraries(cuda_stand_in PRIVATE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

function(run_on_stand_in test)
  set(file $<TARGET_FILE:cuda_stand_in>)
  set_tests_properties(${test} PROPERTIES ENVIRONMENT
    "HOSTJIT_CUDA_DRIVER=${file};HOSTJIT_CUBLAS=${file};HOSTJIT_CUBLASLT=${file};HOSTJIT_NCCL=${file}")
endfunction()

# hostjit_cuda_tests(NAME FOLDER libraries…) makes test_NAME of the sources in FOLDER.
function(hostjit_cuda_tests name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE doctest_main Threads::Threads ${CMAKE_DL_LIBS} ${ARGN})
  target_compile_options(test_${name} PRIVATE -O0)
  add_dependencies(test_${name} cuda_stand_in)
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  run_on_stand_in(${name})
endfunction()

# The device suite opens whatever driver the environment names, so it runs unchanged on a GPU.
hostjit_cuda_tests(cuda . hostjit nlohmann_json::nlohmann_json)
target_include_directories(test_cuda PRIVATE ${PROJECT_SOURCE_DIR})
hostjit_cuda_tests(cuda_controlled controlled hostjit cuda_stand_in)
hostjit_cuda_tests(cuda_stand_in stand_in_tests cuda_stand_in)

add_test(NAME cuda_random_programs COMMAND random_programs --device cuda --count 150)
run_on_stand_in(cuda_random_programs)
