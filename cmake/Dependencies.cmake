# What hostjit is built on.
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# The C ABI uses only what DLPack has kept unchanged since 0.6, so any dlpack.h from then on serves.
find_path(HOSTJIT_DLPACK_INCLUDE dlpack/dlpack.h REQUIRED)

# LLVM's package rejects a request for plain "22".
find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
add_library(hostjit::llvm INTERFACE IMPORTED)
target_include_directories(hostjit::llvm INTERFACE ${LLVM_INCLUDE_DIRS})
if(NOT HOSTJIT_SELF_CONTAINED)
  # By its real path: LLVM's own folder may hold a libgomp.so.1 that is libomp, and so must stay off the run path.
  get_target_property(llvm_library LLVM LOCATION)
  file(REAL_PATH ${llvm_library} llvm_library)
  target_link_libraries(hostjit::llvm INTERFACE ${llvm_library})
endif()

# OpenBLAS must be its OpenMP build: Debian's default has a thread pool of its own, which would spin
# against ours. The library is named by its path, so that the run path picks that build too.
find_library(HOSTJIT_OPENBLAS_LIBRARY NAMES openblaso openblas PATH_SUFFIXES openblas-openmp REQUIRED)
find_path(HOSTJIT_OPENBLAS_INCLUDE openblas_config.h PATH_SUFFIXES openblas-openmp openblas REQUIRED)
add_library(hostjit::blas INTERFACE IMPORTED)
target_include_directories(hostjit::blas INTERFACE ${HOSTJIT_OPENBLAS_INCLUDE})
if(NOT HOSTJIT_SELF_CONTAINED)
  target_link_libraries(hostjit::blas INTERFACE ${HOSTJIT_OPENBLAS_LIBRARY})
endif()
