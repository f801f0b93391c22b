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

configure_file(cmake/hotopsConfig.cmake.in package/hotopsConfig.cmake @ONLY)
write_basic_package_version_file(package/hotopsConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT hotops NAMESPACE hotops:: FILE hotopsTargets.cmake DESTINATION lib/cmake/hotops)
install(FILES cmake/FindLibtorch.cmake "${PROJECT_BINARY_DIR}/package/hotopsConfig.cmake"
              "${PROJECT_BINARY_DIR}/package/hotopsConfigVersion.cmake"
        DESTINATION lib/cmake/hotops)
install(FILES "${PROJECT_BINARY_DIR}/share/hotops/build.json" DESTINATION share/hotops)
