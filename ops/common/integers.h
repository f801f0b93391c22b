#pragma once

#include <cstdint>
#include <type_traits>

namespace hotops::ops {

/// In 64 bits unless a type is named, as kernels do where the numbers are small.
template <class T = int64_t>
constexpr T ceil_div(std::type_identity_t<T> a, std::type_identity_t<T> b) {
  return (a + b - 1) / b;
}

constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

inline bool is_aligned(const void* pointer, uintptr_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

}  // namespace hotops::ops
