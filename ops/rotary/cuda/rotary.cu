// Rotary embeddings. Where the halves of a row are made of aligned packs of 16 bytes, a thread
// takes a pack of each, which need only each other. Any other row is dealt out an item at a time.

#include "ops/rotary/cuda/rotary.h"

#include "ops/common/cuda/rows.cuh"

namespace hotops::ops::rotary::cuda {
namespace {

constexpr int kThreads = 128;
/// Enough single loads in flight to keep the memory busy.
constexpr int kItemsPerThread = 8;

template <class T>
struct Arguments {
  bool is_backward;
  int width;
  int64_t threads;
  Divisor<uint64_t> threads_per_row;
  Rows<T> x;
  Rows<T> cos;
  Rows<T> sin;
  T* result;
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    packs_kernel(const __grid_constant__ Arguments<T> args) {
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >= args.threads) return;
  const auto [row, place] = args.threads_per_row.divide(thread);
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
      return fmaf(x[side][i], own[i],
                  sign * static_cast<float>(x[1 - side][i]) * static_cast<float>(other[i]));
    }).write(args.result + row * args.width + side * half + column);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    items_kernel(const __grid_constant__ Arguments<T> args) {
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >= args.threads) return;
  const auto [row, place] = args.threads_per_row.divide(thread);
  const T* const x = args.x[row];
  const T* const cos = args.cos[row];
  const T* const sin = args.sin[row];
  T* const result = args.result + row * args.width;
  // An item's partner lies `shift` further on, around the end of the row.
  const int shift = (args.width + args.is_backward) / 2;
  const auto column_of = [&, place = place](int i) {
    return static_cast<int>(place) + i * static_cast<int>(args.threads_per_row.value);
  };
  float values[kItemsPerThread];
#pragma unroll
  for (int i = 0; i < kItemsPerThread; ++i) {
    const int column = min(column_of(i), args.width - 1);
    const bool wraps = column + shift >= args.width;
    const int partner = column + shift - (wraps ? args.width : 0);
    const float turned = static_cast<float>(__ldg(x + partner)) *
                         static_cast<float>(__ldg(sin + (args.is_backward ? partner : column)));
    values[i] =
        fmaf(__ldg(x + column), __ldg(cos + column), wraps != args.is_backward ? turned : -turned);
  }
#pragma unroll
  for (int i = 0; i < kItemsPerThread; ++i) {
    if (column_of(i) < args.width) result[column_of(i)] = static_cast<T>(values[i]);
  }
}

template <class T>
cudaError_t launch(const Problem& p, cudaStream_t stream) {
  const Rows<T> x(p.x), cos(p.cos), sin(p.sin);
  const bool has_packs = p.width % (2 * kPackSize<T>) == 0 && x.are_aligned() &&
                         cos.are_aligned() && sin.are_aligned();
  const int64_t per_row = ceil_div(p.width, has_packs ? 2 * kPackSize<T> : kItemsPerThread);
  const Arguments<T> args{p.is_backward,
                          static_cast<int>(p.width),
                          p.rows * per_row,
                          Divisor<uint64_t>(per_row),
                          x,
                          cos,
                          sin,
                          static_cast<T*>(p.result)};
  const auto kernel = has_packs ? packs_kernel<T> : items_kernel<T>;
  kernel<<<ceil_div(args.threads, kThreads), kThreads, 0, stream>>>(args);
  return cudaGetLastError();
}

}  // namespace

cudaError_t rotary(const Problem& problem, cudaStream_t stream) {
  return with_float_type(problem.x.dtype, [&]<class T>(T) { return launch<T>(problem, stream); });
}

}  // namespace hotops::ops::rotary::cuda
