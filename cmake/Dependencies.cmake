# Third-party libraries: the system's package where there is one, else a pinned download.

include(FetchContent)

FetchContent_Declare(
  nlohmann_json SYSTEM
  GIT_REPOSITORY https://github.com/nlohmann/json.git GIT_TAG v3.11.3 GIT_SHALLOW ON
  FIND_PACKAGE_ARGS 3.10)
FetchContent_Declare(
  CLI11 SYSTEM
  GIT_REPOSITORY https://github.com/CLIUtils/CLI11.git GIT_TAG v2.4.2 GIT_SHALLOW ON
  FIND_PACKAGE_ARGS 2.1)
FetchContent_MakeAvailable(nlohmann_json CLI11)

find_package(Libzip 1.7 QUIET)
if(NOT Libzip_FOUND)
  block()
    # Only a static library, which needs only zlib.
    set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
    foreach(option BUILD_SHARED_LIBS BUILD_DOC BUILD_EXAMPLES BUILD_OSSFUZZ BUILD_REGRESS BUILD_TOOLS
                   ENABLE_BZIP2 ENABLE_GNUTLS ENABLE_LZMA ENABLE_MBEDTLS ENABLE_OPENSSL ENABLE_ZSTD
                   LIBZIP_DO_INSTALL CMAKE_COMPILE_WARNING_AS_ERROR)
      set(${option} OFF)
    endforeach()
    FetchContent_Declare(
      libzip SYSTEM GIT_REPOSITORY https://github.com/nih-at/libzip.git GIT_TAG v1.11.3 GIT_SHALLOW ON)
    FetchContent_MakeAvailable(libzip)
  endblock()
endif()

if(HOTOPS_TESTS)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(
    GTest SYSTEM
    GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.15.2 GIT_SHALLOW ON
    FIND_PACKAGE_ARGS 1.11)
  FetchContent_MakeAvailable(GTest)
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)
