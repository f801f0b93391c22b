// The hotops operators for C++ programs; link the CMake target hotops::ops. Calls go through
// PyTorch's dispatcher, so autograd, autocast and the profiler see them as they see stock ones.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#pragma GCC visibility push(default)

namespace hotops {

struct CumsumOptions {
  std::optional<at::ScalarType> dtype = std::nullopt;  ///< Cast to this before summing.
  bool reverse = false;                                ///< Sum from the far end.
  bool exclusive = false;                              ///< Leave the element itself out.
};

struct MaskedCumsumOptions {
  std::optional<at::ScalarType> dtype = std::nullopt;
  bool reverse = false;
  bool exclusive = false;
  bool drop_masked = false;  ///< Skip elements whose mask is 0, so that NaN padding cannot spread.
};

struct CumprodOptions {
  std::optional<at::ScalarType> dtype = std::nullopt;  ///< Cast to this before multiplying.
  bool reverse = false;
};

struct AttentionOptions {
  std::optional<at::Tensor> attn_mask = std::nullopt;  ///< True where a key counts, or an addend.
  double dropout_p = 0.0;
  bool is_causal = false;                      ///< Query i sees the keys up to i.
  std::optional<double> scale = std::nullopt;  ///< By default, 1 / sqrt(head size).
  bool enable_gqa = false;  ///< Groups of query heads share a key and value head.
};

struct ConvOptions {
  std::vector<int64_t> stride = {1};  ///< One number for each spatial dim, or one for all.
  std::vector<int64_t> padding = {0};
  std::vector<int64_t> dilation = {1};
  int64_t groups = 1;
  std::optional<at::Tensor> scale = std::nullopt;  ///< One value for each channel; so is the shift.
  std::optional<at::Tensor> shift = std::nullopt;
  std::optional<at::Tensor> residual = std::nullopt;
  /// One of `matmul`'s, "relu6", "hardswish" or "leaky_relu".
  std::string_view activation = "none";
  std::optional<bool> allow_tf32 = std::nullopt;  ///< By default, cuDNN's setting.
  double negative_slope = 0.01;                   ///< Of "leaky_relu".
};

/// cumsum(x, dim)
at::Tensor cumsum(const at::Tensor& x, int64_t dim, const CumsumOptions& options = {});

/// cumsum(x * mask, dim), where `dim` refers to the broadcast shape.
at::Tensor masked_cumsum(const at::Tensor& x, const at::Tensor& mask, int64_t dim,
                         const MaskedCumsumOptions& options = {});

/// A cumsum that restarts wherever `starts` is true. The two broadcast.
at::Tensor segmented_cumsum(const at::Tensor& x, const at::Tensor& starts, int64_t dim,
                            const CumsumOptions& options = {});

/// h[t] = a[t] * h[t - 1] + b[t] along `dim` of the broadcast shape, from `initial` or 0.
at::Tensor recurrence(const at::Tensor& a, const at::Tensor& b, int64_t dim,
                      const std::optional<at::Tensor>& initial = std::nullopt,
                      bool reverse = false);

/// cumprod(x, dim)
at::Tensor cumprod(const at::Tensor& x, int64_t dim, const CumprodOptions& options = {});

/// logcumsumexp(x, dim)
at::Tensor logcumsumexp(const at::Tensor& x, int64_t dim, bool reverse = false);

/// x * sigmoid(beta * x)
at::Tensor swish(const at::Tensor& x, double beta = 1.0);

/// swish(gate) * up
at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& up);

/// layer_norm(x, shape, weight, bias, eps), over the last dims of x, whose sizes are `shape`.
at::Tensor layer_norm(const at::Tensor& x, at::IntArrayRef shape,
                      const std::optional<at::Tensor>& weight = std::nullopt,
                      const std::optional<at::Tensor>& bias = std::nullopt, double eps = 1e-5);

/// rms_norm(x, shape, weight, eps)
at::Tensor rms_norm(const at::Tensor& x, at::IntArrayRef shape,
                    const std::optional<at::Tensor>& weight = std::nullopt,
                    std::optional<double> eps = std::nullopt);

/// The layer norm of x + residual, and that sum.
std::tuple<at::Tensor, at::Tensor> add_layer_norm(
    const at::Tensor& x, const at::Tensor& residual, at::IntArrayRef shape,
    const std::optional<at::Tensor>& weight = std::nullopt,
    const std::optional<at::Tensor>& bias = std::nullopt, double eps = 1e-5);

/// The RMS norm of x + residual, and that sum.
std::tuple<at::Tensor, at::Tensor> add_rms_norm(
    const at::Tensor& x, const at::Tensor& residual, at::IntArrayRef shape,
    const std::optional<at::Tensor>& weight = std::nullopt,
    std::optional<double> eps = std::nullopt);

/// x * cos + cat(-x[..., h:], x[..., :h], -1) * sin, where h is half the last dim, rounded down.
at::Tensor rotary(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin);

/// activation(a @ b + bias), for "none", "swish", "relu", "gelu", "gelu_tanh" or "gelu_erf".
at::Tensor matmul(const at::Tensor& a, const at::Tensor& b,
                  const std::optional<at::Tensor>& bias = std::nullopt,
                  std::string_view activation = "none");

/// activation(x @ weight.t() + bias), with the activations of `matmul`.
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight,
                  const std::optional<at::Tensor>& bias = std::nullopt,
                  std::string_view activation = "none");

/// activation(convNd(x, weight, bias) * scale + shift + residual), for N of 1, 2 or 3.
at::Tensor conv(const at::Tensor& x, const at::Tensor& weight,
                const std::optional<at::Tensor>& bias = std::nullopt,
                const ConvOptions& options = {});

/// scaled_dot_product_attention(query, key, value)
at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const AttentionOptions& options = {});

}  // namespace hotops

#pragma GCC visibility pop
