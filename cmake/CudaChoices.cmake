# The checks and choices of Cuda.cmake. They need no project, so a script tests them.

# Stops unless `nvcc` is recent enough, and of the major version of the runtime that torch's
# `library` links: our kernels run on that runtime's streams and memory.
function(hotops_check_nvcc nvcc library)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "release (([0-9]+)\\.[0-9]+)" _ "${banner}")
  set(version "${CMAKE_MATCH_1}")
  set(major "${CMAKE_MATCH_2}")
  set(advice "Choose another with -DCMAKE_CUDA_COMPILER=<path>, or pass -DHOTOPS_CUDA=OFF.")
  file(STRINGS "${library}" runtime REGEX "^libcudart.*\\.so\\.[0-9]+" LIMIT_COUNT 1)
  if(runtime MATCHES "\\.so\\.([0-9]+)" AND NOT CMAKE_MATCH_1 EQUAL major)
    message(FATAL_ERROR "${nvcc} is CUDA ${version}, but this torch was built with CUDA "
                        "${CMAKE_MATCH_1}. ${advice}")
  elseif(version VERSION_LESS 12.6)
    message(FATAL_ERROR "${nvcc} is CUDA ${version}; hotops needs 12.6 or newer. ${advice}")
  endif()
endfunction()

# The compute capabilities of this machine's GPUs. A very old card reports none.
function(hotops_native_capabilities result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE report ERROR_QUIET)
  string(REPLACE "\n" ";" report "${report}")
  list(FILTER report INCLUDE REGEX "^[0-9]+\\.[0-9]$")
  set(${result} "${report}" PARENT_SCOPE)
endfunction()

# Turns a TORCH_CUDA_ARCH_LIST into CMAKE_CUDA_ARCHITECTURES. An empty one means `native`: this
# machine's GPUs, or else Hopper. It leaves out GPUs that `nvcc` or the kernels do not support.
function(hotops_choose_architectures result nvcc arch_list)
  set(names Turing Ampere Ada Hopper Blackwell)
  set(numbers "7.5+PTX" "8.0 8.6+PTX" "8.9+PTX" "9.0+PTX" "10.0 12.0+PTX")
  foreach(name number IN ZIP_LISTS names numbers)
    string(REPLACE "${name}" "${number}" arch_list "${arch_list}")
  endforeach()
  string(REGEX MATCHALL "[^ ;\n]+" entries "${arch_list}")
  set(native OFF)
  if(NOT entries OR "native" IN_LIST entries)
    set(native ON)
    hotops_native_capabilities(found)
    list(REMOVE_ITEM entries native)
    list(APPEND entries ${found})
  endif()

  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  set(chosen "")
  foreach(entry IN LISTS entries)
    if(NOT entry MATCHES "^([0-9]+)\\.([0-9])[af]?(\\+PTX)*$")
      message(FATAL_ERROR "TORCH_CUDA_ARCH_LIST has '${entry}'; expected entries like 8.0, 9.0+PTX "
                          "or native")
    endif()
    set(sm "${CMAKE_MATCH_1}${CMAKE_MATCH_2}")
    set(with_ptx "${CMAKE_MATCH_3}")
    if(sm LESS 70 OR NOT known MATCHES "sm_${sm}(\n|$)")
      message(STATUS "hotops: no kernels for compute capability ${entry}, which they or this nvcc "
                     "do not support; such a GPU gets stock's")
      continue()
    endif()
    list(APPEND chosen "${sm}-real")
    if(with_ptx)
      list(APPEND chosen "${sm}-virtual")
    endif()
  endforeach()

  if(NOT chosen AND NOT native)
    message(FATAL_ERROR "TORCH_CUDA_ARCH_LIST names no GPU that the kernels can be built for with "
                        "${nvcc}. Name another, or pass -DHOTOPS_CUDA=OFF.")
  elseif(NOT chosen)
    set(chosen 90-real)
  endif()
  list(REMOVE_DUPLICATES chosen)
  set(${result} "${chosen}" PARENT_SCOPE)
endfunction()
