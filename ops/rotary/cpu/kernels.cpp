// Compiled once per instruction set. A row has two parts, and each is the sum or the difference of
// two products of contiguous arrays. Neither product is fused into the sum, so that floats get
// stock's very bits, even where the two cancel.
#include "ops/rotary/cpu/kernels.h"

#include "ops/common/cpu/elements.h"

namespace hotops::ops::rotary::cpu::HOTOPS_ISA {
namespace {

using namespace ops::cpu::HOTOPS_ISA;

/// Like `for_each_vector`, but faster on short arrays: the last vector overlaps the one before, and
/// less than one vector is taken an element at a time.
template <class Body>
void cover(int64_t size, Body body) {
  constexpr int64_t kStep = kLanes<float>;
  if (size < kStep) {
    for (int64_t index = 0; index < size; ++index) body(index, int64_t{1});
    return;
  }
  for (int64_t index = 0; index < size - kStep; index += kStep) body(index, Full{});
  body(size - kStep, Full{});
}

template <class T>
Vec<float> fetch(const T* from, Full) {
  return read<float>(from, Full{});
}

/// One element, in every lane. Padding it with zeros would go through memory and stall.
template <class T>
Vec<float> fetch(const T* from, int64_t /*one*/) {
  using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
  const auto copies = Vec<Bits, kLanes<float>>{} + load<Bits>(from);
  return read<float>(reinterpret_cast<const T*>(&copies), Full{});
}

template <class T>
const T* row_of(const Rows& rows, int64_t row) {
  return static_cast<const T*>(rows.data) + row * rows.pitch;
}

template <class T>
[[gnu::flatten]] void rotate(const Run& given) {
  const Run run = given;  // A copy, which no store can be taken to change.
  const int64_t half = run.width / 2;
  const int64_t rest = run.width - half;
  for (int64_t row = 0; row < run.count; ++row) {
    const T* x = row_of<T>(run.x, row);
    const T* cos = row_of<T>(run.cos, row);
    const T* sin = row_of<T>(run.sin, row);
    T* result = static_cast<T*>(run.result) + row * run.width;
    // The `size` elements from `own` on are paired with those from `other` on.
    const auto part = [&](int64_t own, int64_t other, int64_t size, bool subtracts) {
      const T* own_sin = sin + (run.is_backward ? other : own);
      cover(size, [&](int64_t i, auto count) {
        const auto kept = fetch(x + own + i, count) * fetch(cos + own + i, count);
        const auto turned = fetch(x + other + i, count) * fetch(own_sin + i, count);
        write(result + own + i, subtracts ? kept - turned : kept + turned, count);
      });
    };
    const int64_t front = run.is_backward ? half : rest;
    part(0, run.width - front, front, !run.is_backward);
    part(front, 0, run.width - front, run.is_backward);
  }
}

}  // namespace

Kernel* rotary_kernel(Dtype dtype) {
  if (dtype == Dtype::kHalf) return rotate<Half>;
  return dtype == Dtype::kBFloat16 ? rotate<BFloat16> : rotate<float>;
}

}  // namespace hotops::ops::rotary::cpu::HOTOPS_ISA
