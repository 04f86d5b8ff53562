# What `cmake --install` installs. The tree may be moved afterwards.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Before 1.0, each minor version has an ABI of its own.
set_target_properties(hostjit PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(hostjit_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")

install(TARGETS hostjit EXPORT hostjit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS hostjit_cli)
install(DIRECTORY include/hostjit TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/hostjit)
write_basic_package_version_file(package/hostjit-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT hostjit NAMESPACE hostjit:: FILE hostjit-targets.cmake DESTINATION ${package})
install(FILES cmake/package/hostjit-config.cmake ${PROJECT_BINARY_DIR}/package/hostjit-config-version.cmake
  DESTINATION ${package})

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/package/hostjit.pc.in package/hostjit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/hostjit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
