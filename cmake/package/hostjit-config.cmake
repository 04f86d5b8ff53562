# find_package(hostjit) gives the target hostjit::hostjit.
if(NOT TARGET hostjit::hostjit)
  include(${CMAKE_CURRENT_LIST_DIR}/hostjit-targets.cmake)
  # Only the C header needs it, and a framework may well bring a copy of its own.
  find_path(HOSTJIT_DLPACK_INCLUDE dlpack/dlpack.h)
  if(HOSTJIT_DLPACK_INCLUDE)
    set_property(TARGET hostjit::hostjit APPEND PROPERTY INTERFACE_INCLUDE_DIRECTORIES ${HOSTJIT_DLPACK_INCLUDE})
  endif()
endif()
