# Tests CudaChoices.cmake with a mock nvcc, nvidia-smi and torch, which it writes to FOLDER. Each
# case runs this script again with ARCH_LIST set, since an error ends a script.
cmake_minimum_required(VERSION 3.25)

if(DEFINED ARCH_LIST)
  include("${CMAKE_CURRENT_LIST_DIR}/../CudaChoices.cmake")
  hotops_check_nvcc(nvcc "${FOLDER}/libc10_cuda.so")
  hotops_choose_architectures(chosen nvcc "${ARCH_LIST}")
  list(JOIN chosen " " chosen)
  message(STATUS "chose ${chosen}.")
  return()
endif()

function(mock name script)
  file(WRITE "${FOLDER}/${name}" "#!/bin/sh\n${script}\n")
  file(CHMOD "${FOLDER}/${name}" PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endfunction()

function(toolkit version torch_runtime)
  mock(nvcc "printf 'Cuda compilation tools, release ${version}, V${version}.88\\n'
             printf 'sm_%s\\n' 61 75 80 86 90 120")
  file(WRITE "${FOLDER}/libc10_cuda.so" "libc10.so\n${torch_runtime}\n")
endfunction()

function(expect arch_list wanted)
  execute_process(COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${FOLDER}" "-DARCH_LIST=${arch_list}" -P
                          "${CMAKE_CURRENT_LIST_FILE}" OUTPUT_VARIABLE said ERROR_VARIABLE said)
  string(REGEX REPLACE "[ \n]+" " " said "${said}")
  if(NOT said MATCHES "${wanted}")
    message(SEND_ERROR "for '${arch_list}', wanted '${wanted}' in: ${said}")
  endif()
endfunction()

set(ENV{PATH} "${FOLDER}:$ENV{PATH}")
toolkit(13.0 libcudart.so.13)

mock(nvidia-smi "printf '%s\\n' 6.1 '[N/A]' 8.6 8.6")
expect("" "capability 6.1.*chose 86-real\\.")
expect("native" "chose 86-real\\.")
expect("native 9.0a" "chose 90-real 86-real\\.")
expect("5.0 Ampere" "chose 80-real 86-real 86-virtual\\.")
expect("7.0" "names no GPU")
expect("sm_90" "has 'sm_90'")

mock(nvidia-smi "echo 3.5")
expect("" "chose 90-real\\.")
mock(nvidia-smi "echo 'NVIDIA-SMI has failed'; exit 9")
expect("native" "chose 90-real\\.")

toolkit(12.8 libcudart.so.13)
expect("9.0" "is CUDA 12.8, but this torch was built with CUDA 13\\.")
toolkit(13.0 libcudart-09529672.so.12)
expect("9.0" "is CUDA 13.0, but this torch was built with CUDA 12\\.")
toolkit(12.4 libcudart.so.12)
expect("9.0" "needs 12.6 or newer")
toolkit(12.6 libcudart.so.12)
expect("9.0" "chose 90-real\\.")
