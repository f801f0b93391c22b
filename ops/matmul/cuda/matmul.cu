// Launches the kernels of one product: pack b, multiply, repair, add up slices if there are
// several. Each after the first may start while the one before it drains, and waits only where it
// needs its work.

#include "ops/matmul/cuda/matmul.h"

#include <cudaTypedefs.h>

#include <algorithm>

#include "ops/common/integers.h"
#include "ops/matmul/cuda/pack.cuh"
#include "ops/matmul/cuda/product.cuh"
#include "ops/matmul/cuda/reduce.cuh"
#include "ops/matmul/cuda/repair.cuh"

namespace hotops::ops::matmul::cuda {
namespace {

struct Shape {
  dim3 grid;
  int threads;
  dim3 cluster = 1;
  int shared_bytes = 0;
  bool overlaps = true;
};

template <class... Parameters>
cudaError_t launch(void (*kernel)(Parameters...), const Shape& shape, cudaStream_t stream,
                   const Parameters&... parameters) {
  if (shape.shared_bytes > 0) {
    const cudaError_t error = cudaFuncSetAttribute(
        kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes);
    if (error != cudaSuccess) return error;
  }
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = shape.overlaps;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {shape.cluster.x, shape.cluster.y, shape.cluster.z};
  const bool clustered = shape.cluster.x * shape.cluster.y > 1;
  const cudaLaunchConfig_t config{
      shape.grid, dim3(shape.threads), static_cast<size_t>(shape.shared_bytes),
      stream,     attributes,          clustered ? 2U : 1U};
  return cudaLaunchKernelEx(&config, kernel, parameters...);
}

/// Comes through the runtime, so that the library loads where there is no driver.
PFN_cuTensorMapEncodeTiled_v12000 tensor_map_encoder() {
  static void* const function = [] {
    void* found = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault);
    return found;
  }();
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

/// Boxes that reach past the matrix are filled with zeros, which takes care of odd M and K.
cudaError_t describe(CUtensorMap& map, const Matrix<const float>& matrix, int64_t rows,
                     int64_t columns) {
  const auto encode = tensor_map_encoder();
  if (!encode) return cudaErrorCallRequiresNewerDriver;
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(columns), static_cast<cuuint64_t>(rows)};
  const cuuint64_t row_bytes[] = {matrix.row_stride * sizeof(float)};
  const cuuint32_t box[] = {kBoxWidth, kBoxBytes / kBoxWidth / sizeof(float)};
  const cuuint32_t steps[] = {1, 1};
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, const_cast<float*>(matrix.data), sizes,
             row_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t pack(const MatmulArguments& args, const Gpu& gpu, cudaStream_t stream) {
  const MatmulPlan& plan = args.plan;
  const int64_t clusters = int64_t{plan.column_tiles} * plan.tile_columns / kPackColumns;
  // Enough blocks to hold a slice, and more if they would leave the chip idle.
  const int64_t useful = ceil_div(plan.slice_chunks, kPackChunks);
  const int64_t wanted = std::max(ceil_div(useful, kHeldPieces),
                                  std::min(useful, gpu.sm_count / (clusters * plan.slices)));
  const auto blocks = static_cast<unsigned>(std::min<int64_t>(wanted, kMaxPackCluster));
  return launch(wanted > kMaxPackCluster ? pack_kernel<true> : pack_kernel<false>,
                {.grid = dim3(clusters, blocks, plan.slices),
                 .threads = kPackThreads,
                 .cluster = dim3(1, blocks),
                 .overlaps = false},
                stream, args);
}

template <int kColumns>
cudaError_t multiply(const MatmulArguments& args, const Gpu& gpu, cudaStream_t stream) {
  const MatmulProblem& p = args.problem;
  const bool by_rows = tma_reads_by_rows(p.a, p.k);
  CUtensorMap map;
  const cudaError_t error =
      by_rows ? describe(map, p.a, p.m, p.k) : describe(map, p.a.transposed(), p.k, p.m);
  if (error != cudaSuccess) return error;

  const auto kernel = by_rows ? product_kernel<kColumns, true> : product_kernel<kColumns, false>;
  const int64_t clusters = std::min<int64_t>(args.plan.units(), gpu.sm_count / kClusterBlocks);
  return launch(kernel,
                {.grid = clusters * kClusterBlocks,
                 .threads = kProductThreads,
                 .cluster = kClusterBlocks,
                 .shared_bytes = sizeof(ProductShared<kColumns>)},
                stream, args, map);
}

cudaError_t reduce(const MatmulArguments& args, cudaStream_t stream) {
  const MatmulProblem& p = args.problem;
  const Divisor<uint64_t> line(p.c_by_rows() ? p.n : p.m);
  return launch(reduce_kernel,
                {.grid = ceil_div(p.m * p.n, 4 * kReduceThreads), .threads = kReduceThreads},
                stream, args, line);
}

cudaError_t repair(const MatmulArguments& args, const Gpu& gpu, cudaStream_t stream) {
  return launch(
      repair_kernel,
      {.grid = gpu.sm_count, .threads = kRepairThreads, .shared_bytes = sizeof(RepairShared)},
      stream, args);
}

}  // namespace

cudaError_t matmul(const MatmulProblem& problem, const MatmulPlan& plan, const Gpu& gpu,
                   void* scratch, cudaStream_t stream) {
  const MatmulArguments args{problem, plan, static_cast<char*>(scratch)};
  cudaError_t error = pack(args, gpu, stream);
  if (error != cudaSuccess) return error;
  error = plan.tile_columns == kWideTile ? multiply<kWideTile>(args, gpu, stream)
                                         : multiply<kNarrowTile>(args, gpu, stream);
  if (error == cudaSuccess) error = repair(args, gpu, stream);
  return error == cudaSuccess && plan.slices > 1 ? reduce(args, stream) : error;
}

}  // namespace hotops::ops::matmul::cuda
