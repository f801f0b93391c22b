#include "cpp_tests/ops/scan/affine_maps.h"

#include <cuda_fp16.h>

#include <cstdint>

#include "ops/scan/cuda/engine.cuh"

namespace hotops::ops::scan::affine_maps {
namespace {

using cuda::Tuple;
using ::cuda::std::get;

template <class Number>
struct Compose {
  using Field = Number;
  struct Value {
    Number a;
    Number b;
  };

  __device__ static Value identity() { return {1, 0}; }
  __device__ static Value combine(Value earlier, Value later) {
    return {later.a * earlier.a, later.a * earlier.b + later.b};
  }
};

/// b comes first, since the result takes the place of the first operand.
template <class A, class B, class Number>
struct Recurrence : Compose<Number> {
  using Value = typename Compose<Number>::Value;
  using Inputs = Tuple<B, A>;
  using Staged = Inputs;
  using Result = B;

  __device__ static Value start(B initial) { return {0, static_cast<Number>(initial)}; }
  __device__ static Value lift(Staged element) {
    return {static_cast<Number>(get<1>(element)), static_cast<Number>(get<0>(element))};
  }
  __device__ static Tuple<B> project(Value map, Staged) { return Tuple<B>(static_cast<B>(map.b)); }
};

struct Gradient : Compose<uint32_t> {
  using Inputs = Tuple<uint32_t, uint32_t, uint32_t>;
  using Staged = Inputs;
  using Result = uint32_t;
  static constexpr int kAhead = 2;

  __device__ static Value lift(Staged element) {
    return {get<1>(element), get<1>(element) * get<0>(element)};
  }
  __device__ static Tuple<uint32_t, uint32_t> project(Value map, Staged element) {
    const uint32_t g = get<0>(element) + map.b;
    return {g, g * get<2>(element)};
  }
};

template <class Function>
auto with_policy(Kind kind, const Function& function) {
  if (kind == Kind::kIntegers) return function(Recurrence<uint8_t, uint64_t, uint64_t>{});
  return kind == Kind::kHalves ? function(Recurrence<__half, __half, float>{})
                               : function(Gradient{});
}

}  // namespace

cuda::Footprint footprint(Kind kind) {
  return with_policy(kind, []<class P>(P) { return cuda::footprint_of<P>(); });
}

int run_on_gpu(Kind kind, const Problem& problem, const cuda::Plan& plan, const Gpu& gpu,
               void* scratch, CUstream_st* stream) {
  return with_policy(
      kind, [&](auto policy) { return cuda::launch(policy, problem, plan, gpu, scratch, stream); });
}

}  // namespace hotops::ops::scan::affine_maps
