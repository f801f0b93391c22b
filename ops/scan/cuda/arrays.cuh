// A tile's arrays in shared memory, one for each operand. An element has the same index in all of
// them, which is called its place.
#pragma once

#include <type_traits>
#include <utility>

#include "ops/common/cuda/pack.cuh"
#include "ops/scan/cuda/plan.h"
#include "ops/scan/cuda/policy.cuh"

namespace hotops::ops::scan::cuda {

template <int kSize, class T>
__device__ Pack<T, kSize>& pack_at(T* first) {
  return *reinterpret_cast<Pack<T, kSize>*>(first);
}

/// A pointer to one place in several arrays.
template <class... T>
class Cursor {
 public:
  __device__ explicit Cursor(T*... elements) : elements_(elements...) {}

  __device__ Tuple<T...> read(int offset) const {
    return ::cuda::std::apply([&](T*... elements) { return Tuple<T...>(elements[offset]...); },
                              elements_);
  }

  /// To the first arrays, if there are fewer items than arrays.
  template <class... Item>
  __device__ void write(int offset, const Tuple<Item...>& items) const {
    for_each_index<sizeof...(Item)>([&](auto k) {
      constexpr int kArray = decltype(k)::value;
      ::cuda::std::get<kArray>(elements_)[offset] = ::cuda::std::get<kArray>(items);
    });
  }

  template <class Offset>
  __device__ Cursor operator+(Offset offset) const {
    return ::cuda::std::apply([&](T*... elements) { return Cursor((elements + offset)...); },
                              elements_);
  }

 private:
  Tuple<T*...> elements_;
};

template <class P>
class Arrays {
  using Inputs = typename P::Inputs;
  using Staged = typename P::Staged;

 public:
  __device__ Arrays(char* shared, const Plan& plan) : shared_(shared), plan_(plan) {}

  /// Operand k as it is loaded.
  template <int k>
  __device__ Nth<k, Inputs>* input() const {
    constexpr bool kAtStart = k == 0 && sizeof(Nth<0, Inputs>) == sizeof(Nth<0, Staged>);
    return reinterpret_cast<Nth<k, Inputs>*>(shared_ + (kAtStart ? 0 : plan_.input_offsets[k]));
  }

  /// The same as it is scanned, and then result k.
  template <int k>
  __device__ Nth<k, Staged>* staged() const {
    return reinterpret_cast<Nth<k, Staged>*>(shared_ + (k == 0 ? 0 : plan_.input_offsets[k]));
  }

  /// Place 0 of the staged arrays.
  __device__ auto cursor() const {
    return cursor(std::make_integer_sequence<int, kCount<Staged>>{});
  }

 private:
  template <int... k>
  __device__ auto cursor(std::integer_sequence<int, k...>) const {
    return Cursor<Nth<k, Staged>...>(staged<k>()...);
  }

  char* shared_;
  const Plan& plan_;
};

}  // namespace hotops::ops::scan::cuda
