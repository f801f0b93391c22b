#include "ops/conv/geometry.h"

#include "ops/common/integers.h"
#include "ops/common/results.h"
#include "ops/common/tensors.h"
#include "ops/conv/cpu/convolve.h"

namespace hotops::ops::conv {
namespace {

/// -1 for a list of a wrong length, and for a number so large that arithmetic on it could overflow.
int64_t option_at(c10::SymIntArrayRef list, int64_t dim, int64_t dims) {
  if (list.size() != 1 && std::ssize(list) != dims) return -1;
  const int64_t number = list[list.size() == 1 ? 0 : dim].maybe_as_int().value_or(-1);
  return number < 1 << 16 ? number : -1;
}

bool has_batch(const at::Tensor& x, int64_t dims) { return x.dim() == dims + 2; }

}  // namespace

bool describe_windows(const at::Tensor& x, const WindowOptions& options, Problem& problem) {
  const int64_t dims = options.dims;
  if (!is_fp32_on(at::kCPU, x) || x.numel() == 0 || dims < 1 || dims > 3 ||
      (!has_batch(x, dims) && x.dim() != dims + 1)) {
    return false;
  }
  const at::Tensor batch = has_batch(x, dims) ? x : x.unsqueeze(0);
  if (batch.suggest_memory_format() != at::MemoryFormat::Contiguous) return false;
  problem.batch = batch.size(0);
  for (int64_t dim = 0; dim < dims; ++dim) {
    Axis& axis = problem.axes[3 - dims + dim];
    axis = {.inputs = batch.size(2 + dim),
            .taps = option_at(options.taps, dim, dims),
            .stride = option_at(options.stride, dim, dims),
            .padding = option_at(options.padding, dim, dims),
            .dilation = option_at(options.dilation, dim, dims)};
    if (axis.taps < 1 || axis.stride < 1 || axis.padding < 0 || axis.dilation < 1) return false;
    const int64_t room = axis.inputs + 2 * axis.padding - (axis.taps - 1) * axis.dilation - 1;
    if (room < 0) return false;
    axis.outputs = 1 + (options.ceil_mode ? ceil_div(room, axis.stride) : room / axis.stride);
    // Even so, no window starts past x.
    if (options.ceil_mode && (axis.outputs - 1) * axis.stride >= axis.inputs + axis.padding)
      --axis.outputs;
  }
  return true;
}

c10::DimVector result_sizes(const Problem& problem, const at::Tensor& x, int64_t dims) {
  c10::DimVector sizes(x.sizes());
  sizes[x.dim() - dims - 1] = problem.channels();
  for (int64_t back = 1; back <= dims; ++back)
    sizes[x.dim() - back] = problem.axes[3 - back].outputs;
  return sizes;
}

at::Tensor run_on_cpu(Problem problem, const at::Tensor& x, int64_t dims) {
  const at::Tensor rows = x.stride(-1) == 1 ? x : x.contiguous();
  for (int64_t back = 2; back <= dims; ++back) problem.axes[3 - back].pitch = rows.stride(-back);
  problem.channel_pitch = rows.stride(-dims - 1);
  problem.batch_pitch = has_batch(x, dims) ? rows.stride(0) : 0;
  problem.x = rows.const_data_ptr<float>();
  at::Tensor result = empty_result(result_sizes(problem, x, dims), x);
  problem.y = result.mutable_data_ptr<float>();
  cpu::convolve(problem);
  return result;
}

}  // namespace hotops::ops::conv
