// What the GPU's scan engine asks of a policy, which says what a scan computes. The engine lifts
// each element to a value, combines the values along each line, and projects each running value to
// results. The operators' policies are in sum.cuh and policies/.
#pragma once

#include <cuda/std/tuple>
#include <cuda/std/utility>

#include <concepts>
#include <type_traits>
#include <utility>

#include "ops/scan/cuda/footprint.h"

namespace hotops::ops::scan::cuda {

template <class... T>
using Tuple = ::cuda::std::tuple<T...>;

template <class Types>
inline constexpr int kCount = ::cuda::std::tuple_size<Types>::value;

template <int k, class Types>
using Nth = ::cuda::std::tuple_element_t<k, Types>;

/// Calls `function` with each of 0 to kEnd - 1, as a std::integral_constant.
template <int kEnd, int k = 0, class Function>
__device__ void for_each_index(const Function& function) {
  if constexpr (k < kEnd) {
    function(std::integral_constant<int, k>{});
    for_each_index<kEnd, k + 1>(function);
  }
}

/// A policy may give a thread's loop over its rows a `State` of its own, in the place of `project`.
/// `enter` makes it from the running value above the rows, and `step` takes in an element and gives
/// its results. Exclusive scans are then up to the policy.
template <class P>
concept Steps = requires(P policy, typename P::State state, typename P::Value value,
                         typename P::Staged element) {
  { policy.enter(value) } -> std::same_as<typename P::State>;
  policy.step(state, element);
};

template <class P>
__host__ __device__ auto results_of(P policy, typename P::Staged element)
    -> decltype(policy.project(P::identity(), element));
template <Steps P>
__host__ __device__ auto results_of(P policy, typename P::Staged element)
    -> decltype(policy.step(::cuda::std::declval<typename P::State&>(), element));

/// The tuple that `project` or `step` returns.
template <class P>
using Projected =
    decltype(results_of(::cuda::std::declval<P>(), ::cuda::std::declval<typename P::Staged>()));

/// What look_back.cuh posts for a value. It is the value itself, unless the policy has a smaller
/// form, `Packed`, which `pack` makes and `unpack` reads.
template <class P>
struct Posting {
  using Packed = typename P::Value;
  __device__ static Packed pack(Packed value) { return value; }
  __device__ static Packed unpack(Packed value) { return value; }
};
template <class P>
  requires requires { typename P::Packed; }
struct Posting<P> : P {};

template <class P>
using Posted = typename Posting<P>::Packed;

/// Whether `Types` starts with the types in `Start`.
template <class Start, class Types>
inline constexpr bool kStartsWith = kCount<Start> == 0;
template <class First, class... Start, class... Types>
inline constexpr bool kStartsWith<Tuple<First, Start...>, Tuple<First, Types...>> =
    kStartsWith<Tuple<Start...>, Tuple<Types...>>;

template <class P>
concept Policy = requires(P policy, typename P::Value value, typename P::Staged element) {
  // A Tuple of the operands' element types. Each operand gets an array in shared memory.
  requires kCount<typename P::Inputs> <= kMaxOperands;
  // The same for the first few of those arrays, which are scanned. It is `Inputs`, unless the
  // policy has `before_scan`.
  requires kCount<typename P::Staged> <= kCount<typename P::Inputs>;
  // The element type of every result.
  requires sizeof(typename P::Result) >= 2;

  // A posted value is one `Field` or a struct of them: floats, doubles, or unsigned integers as
  // wide.
  requires std::floating_point<typename P::Field> || std::unsigned_integral<typename P::Field>;
  requires sizeof(typename P::Field) >= 4 && sizeof(Posted<P>) % sizeof(typename P::Field) == 0;
  requires std::is_trivial_v<typename P::Value>;

  { P::identity() } -> std::same_as<typename P::Value>;
  { policy.lift(element) } -> std::same_as<typename P::Value>;
  // combine(earlier, later) must be associative. It need not commute.
  { P::combine(value, value) } -> std::same_as<typename P::Value>;
  // project(running value, element) gives a Tuple with an item for each result. Item k takes the
  // element's place in staged array k, so it has that type. It is cast to `Result` as it is stored.
  requires kCount<Projected<P>> <= kMaxResults;
  requires kStartsWith<Projected<P>, typename P::Staged>;
};

// The rest is optional.

/// `total(run)` is a quicker way to the total of a thread's rows than to combine them one by one.
template <class P, class Run>
concept TotalsRuns = requires(P policy, Run run) {
  { policy.total(run) } -> std::same_as<typename P::Value>;
};

/// A line's running value starts as `start(initial)` instead of the identity.
template <class P>
concept StartsFromInitial = requires(typename P::Result initial) {
  { P::start(initial) } -> std::same_as<typename P::Value>;
};

/// Operand `kAhead` is read one step further along the scan, and is `initial` past a line's end. So
/// a gradient, which runs backward, sees each element's predecessor in the forward result.
template <class P>
constexpr bool reads_ahead([[maybe_unused]] int k) {
  if constexpr (requires { P::kAhead; }) {
    return k == P::kAhead;
  } else {
    return false;
  }
}

/// The whole block calls `before_scan(tile, arrays)` once the tile is loaded, to make the staged
/// arrays from the inputs, and `after_scan` before it is stored. Only the first array may change
/// its type, and only to a wider one. Each ends with a barrier if it writes, and `after_scan` with
/// `bulk::fence` before that. These two may use the policy's data members.
template <class P>
concept Converts = requires {
  &P::before_scan;
  &P::after_scan;
};

template <class... T>
constexpr std::array<int, kMaxOperands> sizes_of(std::type_identity<Tuple<T...>>) {
  return std::array<int, kMaxOperands>{sizeof(T)...};
}

template <Policy P>
constexpr Footprint footprint_of() {
  return {
      .input_bytes = sizes_of(std::type_identity<typename P::Inputs>{}),
      .staged_bytes = sizes_of(std::type_identity<typename P::Staged>{}),
      .result_bytes = sizeof(typename P::Result),
      .value_bytes = sizeof(typename P::Value),
      .node_bytes = node_bytes_for(sizeof(Posted<P>), std::is_floating_point_v<typename P::Field>)};
}

}  // namespace hotops::ops::scan::cuda
