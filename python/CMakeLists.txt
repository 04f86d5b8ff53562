# The extension module hostjit._native, which uses only the public headers.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

# Where a Python package is installed, found without importing it.
function(hostjit_find_python_package name variable)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT folder)
    message(FATAL_ERROR "${Python_EXECUTABLE} lacks ${name}: see [build-system] in pyproject.toml")
  endif()
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()

hostjit_find_python_package(nanobind nanobind_folder)
hostjit_find_python_package(tvm_ffi dlpack_folder)
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_folder}/cmake)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(hostjit_python NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(hostjit_python PRIVATE hostjit::hostjit ${CMAKE_DL_LIBS})
target_include_directories(hostjit_python SYSTEM PRIVATE ${dlpack_folder}/include ${Python_NumPy_INCLUDE_DIRS})
set_target_properties(hostjit_python PROPERTIES OUTPUT_NAME _native)

# A wheel holds the extension, the library and the command line side by side.
if(SKBUILD)
  set_target_properties(hostjit_python hostjit_cli PROPERTIES INSTALL_RPATH "$ORIGIN")
  install(TARGETS hostjit_python hostjit hostjit_cli
    RUNTIME DESTINATION hostjit COMPONENT python
    LIBRARY DESTINATION hostjit COMPONENT python NAMELINK_SKIP)
  file(GLOB licence ${nanobind_folder}-*.dist-info/licenses/LICENSE)
  install(FILES ${licence} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/included RENAME nanobind.txt COMPONENT python)
endif()
