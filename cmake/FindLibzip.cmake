# Finds libzip as libzip::zip. Its own CMake package is not used, because Debian's fails unless
# libzip's command-line tools are installed too. The suffixes find a package that was only unpacked
# into a folder on CMAKE_PREFIX_PATH.

find_path(Libzip_INCLUDE_DIR zipconf.h PATH_SUFFIXES usr/include)
find_library(Libzip_LIBRARY zip PATH_SUFFIXES "usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}")
if(Libzip_INCLUDE_DIR)
  file(STRINGS "${Libzip_INCLUDE_DIR}/zipconf.h" _libzip_version REGEX "define LIBZIP_VERSION \"")
  string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" Libzip_VERSION "${_libzip_version}")
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(Libzip REQUIRED_VARS Libzip_LIBRARY Libzip_INCLUDE_DIR
                                  VERSION_VAR Libzip_VERSION)

if(Libzip_FOUND AND NOT TARGET libzip::zip)
  add_library(libzip::zip UNKNOWN IMPORTED)
  set_target_properties(libzip::zip PROPERTIES IMPORTED_LOCATION "${Libzip_LIBRARY}"
                        INTERFACE_INCLUDE_DIRECTORIES "${Libzip_INCLUDE_DIR}")
  # An installed library would lose the path to a libzip that lies inside the checkout.
  cmake_path(GET Libzip_LIBRARY PARENT_PATH _libzip_folder)
  if(NOT _libzip_folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
    target_link_options(libzip::zip INTERFACE "LINKER:-rpath,${_libzip_folder}")
  endif()
endif()
