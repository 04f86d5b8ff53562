# Puts LLVM and OpenBLAS inside the library, where no other copy in the process can meet them.
# Only the link differs from an ordinary build, so the two share their entries in ccache.
llvm_map_components_to_libnames(llvm_libraries
  irreader linker native nvptxcodegen orcdebugging orcjit orctargetprocess passes)
add_library(hostjit_arc4random STATIC cmake/self_contained/arc4random.c)
set_property(TARGET LLVMSupport APPEND PROPERTY INTERFACE_LINK_LIBRARIES hostjit_arc4random)
foreach(library ${llvm_libraries})
  target_link_libraries(hostjit::llvm INTERFACE $<LINK_ONLY:${library}>)
endforeach()

find_library(HOSTJIT_OPENBLAS_ARCHIVE NAMES libopenblaso.a libopenblas.a PATH_SUFFIXES openblas-openmp REQUIRED)
target_link_libraries(hostjit::blas INTERFACE ${HOSTJIT_OPENBLAS_ARCHIVE} ${OpenMP_CXX_LIBRARIES})

set(exports ${PROJECT_SOURCE_DIR}/cmake/self_contained/exports.map)
add_link_options(LINKER:--gc-sections,--as-needed)
# The compile cache tells one build from another by its build id.
target_link_options(hostjit PRIVATE LINKER:--gc-sections,--as-needed,-z,defs,--build-id,--version-script=${exports})
set_property(TARGET hostjit APPEND PROPERTY LINK_DEPENDS ${exports})

if(SKBUILD)
  # Under its usual name, which PyTorch's copy has too: whichever is loaded first then serves both.
  # auditwheel would rename it, and the process would have two pools of threads.
  file(REAL_PATH ${OpenMP_gomp_LIBRARY} openmp)
  install(PROGRAMS ${openmp} DESTINATION hostjit RENAME libgomp.so.1 COMPONENT python)
  set_target_properties(hostjit PROPERTIES INSTALL_RPATH "$ORIGIN")

  set(licences ${SKBUILD_METADATA_DIR}/licenses/included)
  # libgomp's notice refers to it.
  install(FILES /usr/share/common-licenses/GPL-3 DESTINATION ${licences} COMPONENT python OPTIONAL)
  foreach(package libcli11-dev libdlpack-dev libfmt-dev libgomp1 libopenblas-openmp-dev libspdlog-dev libzstd1
                  llvm-22-dev nlohmann-json3-dev)
    if(EXISTS /usr/share/doc/${package}/copyright)
      install(FILES /usr/share/doc/${package}/copyright DESTINATION ${licences} RENAME ${package}.txt COMPONENT python)
    else()
      message(WARNING "The wheel will lack the licence of ${package}")
    endif()
  endforeach()
endif()
