// Describes FP32 arrays to TMA, Hopper's engine for copying boxes of them into shared memory.
#pragma once

#include <cudaTypedefs.h>
#include <cuda_runtime.h>

#include <array>
#include <cstdint>

namespace hotops::ops::sm90 {

/// Floats in a line of a box: one row of the 128-byte swizzle.
inline constexpr int kBoxWidth = 32;

struct Extent {
  int64_t size;
  int64_t stride;  ///< In floats, and a multiple of 4.
};

/// Comes through the runtime, so that the library loads where there is no driver.
inline PFN_cuTensorMapEncodeTiled_v12000 tensor_map_encoder() {
  static void* const function = [] {
    void* found = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault);
    return found;
  }();
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

/// Describes contiguous lines of `line_length` floats from `data` on, which is aligned to 16 bytes.
/// `outer` has the dim that counts the lines, then two slower ones. A box is kBoxWidth floats of
/// `box_lines` lines, and arrives swizzled. Whatever of it lies outside the array reads as zero.
inline cudaError_t describe(CUtensorMap& map, const float* data, int64_t line_length,
                            const std::array<Extent, 3>& outer, uint32_t box_lines) {
  const auto encode = tensor_map_encoder();
  if (!encode) return cudaErrorCallRequiresNewerDriver;
  // Unlike the runtime, the driver gives a new thread no context by itself.
  int device = 0;
  if (const cudaError_t error = cudaGetDevice(&device)) return error;
  if (const cudaError_t error = cudaSetDevice(device)) return error;
  cuuint64_t sizes[4] = {static_cast<cuuint64_t>(line_length)};
  cuuint64_t stride_bytes[3];
  for (int dim = 0; dim < 3; ++dim) {
    sizes[dim + 1] = outer[dim].size;
    stride_bytes[dim] =
        (outer[dim].size > 1 ? outer[dim] : outer[0]).stride * sizeof(float);  // Never 0.
  }
  const cuuint32_t box[] = {kBoxWidth, box_lines, 1, 1};
  const cuuint32_t steps[] = {1, 1, 1, 1};
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 4, const_cast<float*>(data), sizes,
             stride_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace hotops::ops::sm90
