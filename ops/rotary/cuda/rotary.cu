// Rotary embeddings. Where the halves of a row are made of aligned packs of 16 bytes, a thread
// takes a pack of each, which need only each other. Otherwise each half has threads of its own,
// which write aligned packs and read the rest from wherever it lies.

#include "ops/rotary/cuda/rotary.h"

#include "ops/common/cuda/share.cuh"

namespace hotops::ops::rotary::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kRaggedPacks = 2;
constexpr int kFewestRaggedThreads = 4;

template <class T>
struct Arguments {
  bool is_backward;
  int width;
  int64_t threads;
  Divisor<uint64_t> sharing;  ///< The threads that share a row, or half of a ragged one.
  Rows<T> x;
  Rows<T> cos;
  Rows<T> sin;
  T* result;
};

/// Both products are rounded, which gives stock's bits in FP32, also where they cancel. Those of
/// 16-bit numbers are exact anyway.
template <class T>
__device__ float rotated(float x, float cos, float turned, float sin) {
  if (sizeof(T) == 2) return fmaf(x, cos, turned * sin);
  return __fadd_rn(__fmul_rn(x, cos), __fmul_rn(turned, sin));
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    packs_kernel(const __grid_constant__ Arguments<T> args) {
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >= args.threads) return;
  const auto [row, place] = args.sharing.divide(thread);
  const int column = static_cast<int>(place) * kPackSize<T>;
  const int half = args.width / 2;
  const T* const x_at = args.x[row] + column;
  const FullPack<T> x[] = {load_aligned(x_at), load_aligned(x_at + half)};
  const T* const cos = args.cos[row] + column;
  const T* const sin = args.sin[row] + column;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const FullPack<T> own = load_aligned(cos + side * half);
    const FullPack<T> other = load_aligned(sin + (side ^ args.is_backward) * half);
    const float sign = side ^ args.is_backward ? 1 : -1;
    rounded_pack<T>([&](int i) {
      return rotated<T>(widened<T>(x[side], i), widened<T>(own, i),
                        sign * widened<T>(x[1 - side], i), widened<T>(other, i));
    }).write(args.result + row * args.width + side * half + column);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    ragged_kernel(const __grid_constant__ Arguments<T> args) {
  using S = Share<T, kRaggedPacks, kFewestRaggedThreads>;
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >= args.threads) return;
  const auto [half, place] = args.sharing.divide(thread);
  const auto row = static_cast<uint32_t>(half / 2);
  const bool is_second = half % 2 == 1;
  const int seam = (args.width + !args.is_backward) / 2;
  const int64_t start = int64_t{row} * args.width;
  const S share(place, args.sharing.value, start, is_second ? seam : 0,
                is_second ? args.width : seam);
  const int to_partner = is_second ? -seam : args.width - seam;
  const float sign = is_second != args.is_backward ? 1 : -1;

  const T* const x_at = args.x[row];
  const auto x = share.load(x_at);
  const auto partner = share.load_shifted(x_at + to_partner);
  const auto cos = share.load_shifted(args.cos[row]);
  const auto sin = share.load_shifted(args.sin[row] + (args.is_backward ? to_partner : 0));
  share.store(args.result + start, S::Items::rounded([&](int i) {
                return rotated<T>(x[i], cos[i], sign * partner[i], sin[i]);
              }));
}

template <class T>
cudaError_t launch(const Problem& p, cudaStream_t stream) {
  const Rows<T> x(p.x), cos(p.cos), sin(p.sin);
  const bool has_packs = p.width % (2 * kPackSize<T>) == 0 && x.are_aligned() &&
                         cos.are_aligned() && sin.are_aligned();
  const int64_t packs = ceil_div(p.width, 2) / kPackSize<T>;
  const int64_t sharing =
      has_packs ? packs : std::max<int64_t>(ceil_div(packs, kRaggedPacks), kFewestRaggedThreads);
  const Arguments<T> args{p.is_backward,
                          static_cast<int>(p.width),
                          p.rows * sharing * (has_packs ? 1 : 2),
                          Divisor<uint64_t>(sharing),
                          x,
                          cos,
                          sin,
                          static_cast<T*>(p.result)};
  const auto kernel = has_packs ? packs_kernel<T> : ragged_kernel<T>;
  kernel<<<ceil_div(args.threads, kThreads), kThreads, 0, stream>>>(args);
  return cudaGetLastError();
}

}  // namespace

cudaError_t rotary(const Problem& problem, cudaStream_t stream) {
  return with_float_type(problem.x.dtype, [&]<class T>(T) { return launch<T>(problem, stream); });
}

}  // namespace hotops::ops::rotary::cuda
