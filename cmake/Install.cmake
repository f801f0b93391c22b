# The installed tree, which can be moved as a whole. A wheel holds the same tree.
#
#   bin/hotops   lib/libhotops*.so   include/hotops/   lib/cmake/hotops/   share/hotops/build.json

include(CMakePackageConfigHelpers)

set(_libraries hotops hotops_graphs)
set_target_properties(${_libraries} hotops_driver PROPERTIES
                      INSTALL_RPATH "$ORIGIN/../lib;${Libtorch_ROOT_DIR}/lib"
                      INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ${_libraries} EXPORT hotops LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(TARGETS hotops_driver RUNTIME DESTINATION bin)
install(DIRECTORY registration/include/ graphs/include/ DESTINATION include)

install(FILES "${PROJECT_BINARY_DIR}/share/hotops/build.json" DESTINATION share/hotops)

# The build folder has the package in the same place, so find_package(hotops) works there too.
set(_package "${PROJECT_BINARY_DIR}/lib/cmake/hotops")
configure_file(cmake/hotopsConfig.cmake.in "${_package}/hotopsConfig.cmake" @ONLY)
configure_file(cmake/FindLibtorch.cmake "${_package}/FindLibtorch.cmake" COPYONLY)
write_basic_package_version_file("${_package}/hotopsConfigVersion.cmake"
                                 COMPATIBILITY SameMajorVersion)
export(EXPORT hotops NAMESPACE hotops:: FILE "${_package}/hotopsTargets.cmake")
install(EXPORT hotops NAMESPACE hotops:: FILE hotopsTargets.cmake DESTINATION lib/cmake/hotops)
install(FILES "${_package}/FindLibtorch.cmake" "${_package}/hotopsConfig.cmake"
              "${_package}/hotopsConfigVersion.cmake"
        DESTINATION lib/cmake/hotops)
