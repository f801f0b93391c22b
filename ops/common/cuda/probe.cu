#include "ops/common/cuda/probe.h"

namespace hotops::ops {
namespace {

__global__ void probe_kernel() {}

}  // namespace

bool runs_on_current_device() {
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, probe_kernel);
  return cudaGetLastError() == cudaSuccess;
}

}  // namespace hotops::ops
