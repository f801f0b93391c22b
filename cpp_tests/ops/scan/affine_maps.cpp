#include "cpp_tests/ops/scan/affine_maps.h"

#include <c10/util/Half.h>

#include <cstdint>

#include "ops/scan/cpu/engine.h"
#include "ops/scan/cpu/policy.h"

namespace hotops::ops::scan::affine_maps {
namespace {

using cpu::Operands;
using cpu::OperandSet;
using cpu::Results;

template <class Number>
struct Compose {
  using Value = cpu::wide::Pair<Number>;
  using Lanes = cpu::wide::Vec<Number>;
  using Pack = cpu::wide::Pair<Lanes>;

  static Pack identity() { return {Lanes{} + 1, Lanes{}}; }
  static Pack combine(Pack earlier, Pack later) {
    return {later.first * earlier.first, later.first * earlier.second + later.second};
  }
};

template <class T>
T at(const void* array, int64_t i) {
  return static_cast<const T*>(array)[i];
}

template <class A, class B, class Number>
struct Recurrence {
  using Op = Compose<Number>;
  using Map = typename Op::Value;
  static constexpr int kOperands = 2;
  static constexpr int kResults = 1;
  static constexpr OperandSet kLifted = 0b11;
  static constexpr OperandSet kProjected = 0;

  static void start(const void* initial, int64_t count, void* maps) {
    for (int64_t i = 0; i < count; ++i) static_cast<Map*>(maps)[i] = {0, at<B>(initial, i)};
  }
  static void lift(const Operands& operands, int64_t count, void* maps) {
    for (int64_t i = 0; i < count; ++i)
      static_cast<Map*>(maps)[i] = {at<A>(operands[1], i), at<B>(operands[0], i)};
  }
  static void project(const void* maps, const Operands&, int64_t count, const Results& results) {
    for (int64_t i = 0; i < count; ++i)
      static_cast<B*>(results[0])[i] = static_cast<B>(at<Map>(maps, i).second);
  }
};

struct Gradient {
  using Op = Compose<uint64_t>;
  using Map = Op::Value;
  static constexpr int kOperands = 3;
  static constexpr int kResults = 2;
  static constexpr OperandSet kLifted = 0b011;
  static constexpr OperandSet kProjected = 0b101;
  static constexpr int kAhead = 2;

  static void lift(const Operands& operands, int64_t count, void* maps) {
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t a = at<uint32_t>(operands[1], i);
      static_cast<Map*>(maps)[i] = {a, a * at<uint32_t>(operands[0], i)};
    }
  }
  static void project(const void* maps, const Operands& operands, int64_t count,
                      const Results& results) {
    for (int64_t i = 0; i < count; ++i) {
      const uint32_t g =
          at<uint32_t>(operands[0], i) + static_cast<uint32_t>(at<Map>(maps, i).second);
      static_cast<uint32_t*>(results[0])[i] = g;
      static_cast<uint32_t*>(results[1])[i] = g * at<uint32_t>(operands[2], i);
    }
  }
};

}  // namespace

void run_on_cpu(Kind kind, const Problem& problem) {
  using cpu::wide::stages_of;
  const auto stages = kind == Kind::kIntegers ? stages_of<Recurrence<uint8_t, uint64_t, uint64_t>>
                      : kind == Kind::kHalves ? stages_of<Recurrence<c10::Half, c10::Half, double>>
                                              : stages_of<Gradient>;
  cpu::run_scan(problem, stages(problem));
}

}  // namespace hotops::ops::scan::affine_maps
