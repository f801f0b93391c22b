// Picks the policy for each kind of scan. It is compiled once per instruction set.
#include "ops/scan/cpu/kinds.h"
#include "ops/scan/cpu/policies/log_sum.h"
#include "ops/scan/cpu/policies/recurrence.h"
#include "ops/scan/cpu/policies/segments.h"

namespace hotops::ops::scan::cpu::HOTOPS_ISA {
namespace {

template <class T>
Stages segmented_stages(const Problem& problem) {
  if (problem.reverse) {
    return problem.exclusive ? stages_of<SegmentedSum<T, true, false>>(problem)
                             : stages_of<SegmentedSum<T, true, true>>(problem);
  }
  return problem.exclusive ? stages_of<SegmentedSum<T, false, false>>(problem)
                           : stages_of<SegmentedSum<T, false, true>>(problem);
}

}  // namespace

Stages stages_for(Kind kind, const Problem& problem) {
  if (takes_integers(kind)) {
    return with_number_type(problem.result_dtype, [&]<class T>(T) {
      if (kind == Kind::kRecurrence) return stages_of<Recurrence<T>>(problem);
      return kind == Kind::kProduct ? stages_of<Product<T>>(problem) : segmented_stages<T>(problem);
    });
  }
  return with_floating_type(problem.result_dtype, [&]<class T>(T) {
    switch (kind) {
      case Kind::kRecurrenceGradients:
        return stages_of<RecurrenceGradients<T, true, true>>(problem);
      case Kind::kGateGradient:
        return stages_of<RecurrenceGradients<T, true, false>>(problem);
      case Kind::kTermGradient:
        return stages_of<RecurrenceGradients<T, false, true>>(problem);
      case Kind::kLogSum:
        return stages_of<LogSum<T>>(problem);
      default:
        return stages_of<LogSumGradient<T>>(problem);
    }
  });
}

}  // namespace hotops::ops::scan::cpu::HOTOPS_ISA
