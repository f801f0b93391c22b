# Finds libtorch under CMAKE_PREFIX_PATH: an unpacked libtorch, a wheel's torch/ folder, or the
# share/cmake folder of either. Torch's own package is not used, because it fails on a CUDA build of
# torch without a CUDA Toolkit and rewrites the compiler flags of the whole project.
#
#   Libtorch::cpu    headers, c10 and torch_cpu
#   Libtorch::cuda   c10_cuda and torch_cuda, if this libtorch has them and they can load
#   Libtorch_CUDA_MISSING   the libraries without which they cannot
#   Libtorch_VERSION, Libtorch_ROOT_DIR

find_path(Libtorch_CONFIG_DIR TorchConfig.cmake PATH_SUFFIXES share/cmake/Torch Torch)
if(Libtorch_CONFIG_DIR)
  get_filename_component(Libtorch_ROOT_DIR "${Libtorch_CONFIG_DIR}/../../.." ABSOLUTE)
  file(STRINGS "${Libtorch_CONFIG_DIR}/TorchConfigVersion.cmake" _libtorch_version
       REGEX "^set\\(PACKAGE_VERSION \"")
  string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" Libtorch_VERSION "${_libtorch_version}")
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(
  Libtorch
  REQUIRED_VARS Libtorch_ROOT_DIR
  VERSION_VAR Libtorch_VERSION
  REASON_FAILURE_MESSAGE "Pass -DCMAKE_PREFIX_PATH=<the folder with libtorch's include/ and lib/>.")

if(Libtorch_FOUND AND NOT TARGET Libtorch::cpu)
  set(_libtorch_lib "${Libtorch_ROOT_DIR}/lib")
  add_library(Libtorch::cpu INTERFACE IMPORTED)
  target_include_directories(Libtorch::cpu INTERFACE "${Libtorch_ROOT_DIR}/include"
                             "${Libtorch_ROOT_DIR}/include/torch/csrc/api/include")
  target_link_libraries(Libtorch::cpu INTERFACE "${_libtorch_lib}/libtorch_cpu.so"
                        "${_libtorch_lib}/libc10.so")
  target_compile_features(Libtorch::cpu INTERFACE cxx_std_20)

  # A wheel's torch/ folder, copied on its own, has left NVIDIA's libraries behind.
  execute_process(COMMAND ldd "${_libtorch_lib}/libtorch_cuda.so" OUTPUT_VARIABLE _libtorch_needs ERROR_QUIET)
  string(REGEX MATCHALL "[^\t ]+ => not found" Libtorch_CUDA_MISSING "${_libtorch_needs}")
  list(TRANSFORM Libtorch_CUDA_MISSING REPLACE " .*" "")
  list(REMOVE_DUPLICATES Libtorch_CUDA_MISSING)
  list(REMOVE_ITEM Libtorch_CUDA_MISSING libcuda.so.1) # The driver is not needed to build.

  if(EXISTS "${_libtorch_lib}/libtorch_cuda.so" AND NOT Libtorch_CUDA_MISSING)
    # torch_cuda only registers kernels, so a linker would drop it as unused.
    add_library(Libtorch::cuda INTERFACE IMPORTED)
    target_link_libraries(
      Libtorch::cuda INTERFACE Libtorch::cpu "${_libtorch_lib}/libc10_cuda.so"
      "-Wl,--push-state,--no-as-needed,\"${_libtorch_lib}/libtorch_cuda.so\",--pop-state")
  endif()
endif()
