# One test program for each folder. It links the room that it tests, and the parser to state inputs.
find_package(doctest REQUIRED)
find_package(Threads REQUIRED)

add_library(doctest_main STATIC main.cpp)
target_link_libraries(doctest_main PUBLIC doctest::doctest)
target_include_directories(doctest_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(doctest_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

function(hostjit_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    return()
  endif()
  string(REPLACE / _ folder ${folder})
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE doctest_main ${ARGN})
  # Tests are built far more often than their own code is run.
  target_compile_options(test_${folder} PRIVATE -O0)
  add_test(NAME ${folder} COMMAND test_${folder} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

hostjit_tests(ir hostjit_text)
hostjit_tests(text hostjit_text)
hostjit_tests(analysis hostjit_analysis hostjit_text)
hostjit_tests(interp hostjit_interp hostjit_text)
hostjit_tests(passes hostjit_passes hostjit_text)
hostjit_tests(kernel hostjit_kernel hostjit_text)
hostjit_tests(runtime hostjit_runtime)
# They pass vectors that are wider than their instruction set, between their own functions only.
set_source_files_properties(runtime/attention_test.cpp runtime/quantized_test.cpp runtime/tiles_test.cpp
  PROPERTIES COMPILE_OPTIONS -Wno-psabi)
hostjit_tests(jit hostjit_api)
hostjit_tests(jit/kernels hostjit_jit hostjit_interp hostjit_text hostjit::llvm)
hostjit_tests(jit/gpu hostjit_jit hostjit_passes hostjit_text hostjit::llvm)
hostjit_tests(api hostjit Threads::Threads)
hostjit_tests(api/no_memory hostjit)
hostjit_tests(embedding hostjit Threads::Threads)
# The kernels again, at each level that the processor has. The levels above these have no code of their own.
foreach(isa baseline avx2 avx512)
  foreach(folder runtime jit)
    add_test(NAME ${folder}_${isa} COMMAND test_${folder} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${folder}_${isa} PROPERTIES
      ENVIRONMENT HOSTJIT_ISA=${isa} SKIP_REGULAR_EXPRESSION "but this processor has only")
  endforeach()
endforeach()
add_subdirectory(random)
add_subdirectory(cuda)

if(NOT HOSTJIT_SANITIZE)
  add_test(NAME installed
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/installed.sh ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR})
  set_tests_properties(installed PROPERTIES ENVIRONMENT
    "CC=${CMAKE_C_COMPILER};CXX=${CMAKE_CXX_COMPILER};CMAKE_GENERATOR=${CMAKE_GENERATOR}")
endif()

find_path(HOSTJIT_CUDA_INCLUDE cudaTypedefs.h HINTS /usr/local/cuda ENV CUDA_HOME PATH_SUFFIXES include)
add_library(cuda_headers OBJECT cuda/headers/headers_test.cpp)
target_link_libraries(cuda_headers PRIVATE hostjit_runtime)
if(HOSTJIT_CUDA_INCLUDE)
  target_include_directories(cuda_headers SYSTEM PRIVATE ${HOSTJIT_CUDA_INCLUDE})
  find_path(HOSTJIT_NCCL_INCLUDE nccl.h HINTS ${HOSTJIT_CUDA_INCLUDE} ${HOSTJIT_CUDA_INCLUDE}/../../nccl/include)
  if(HOSTJIT_NCCL_INCLUDE)
    target_include_directories(cuda_headers SYSTEM PRIVATE ${HOSTJIT_NCCL_INCLUDE})
  endif()
endif()
add_subdirectory(fuzz)
