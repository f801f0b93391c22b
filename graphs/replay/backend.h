// What replay needs from CUDA. Everything else in this folder works on any device, and is tested on
// a CPU with a stand-in for this.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/FunctionRef.h>

#include <functional>
#include <memory>
#include <stdexcept>

#include "hotops/arguments.h"

namespace hotops::graphs::replay {

using Function = std::function<c10::IValue(const Arguments&)>;

/// Why a call cannot be replayed, in words that follow "not replayed, because".
class Obstacle : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The kernels of one call, and the memory in which they run. It may be destroyed while they run.
class Graph {
 public:
  virtual ~Graph() = default;

  /// Runs `before`, the kernels and `after` on the calling thread's stream, behind all that earlier
  /// launches queued on any stream. Several threads may call it at once.
  virtual void launch(c10::function_ref<void()> before, c10::function_ref<void()> after) = 0;
  /// Whether a launch by this thread would have to wait for another stream.
  virtual bool is_busy() const = 0;

  Arguments arguments;  ///< Each launch reads these tensors,
  c10::IValue result;   ///< and overwrites these.
  int64_t bytes = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// Throws an Obstacle if this thread cannot use graphs at the moment.
  virtual void check_usable() const = 0;
  /// Records the kernels of `call(make_arguments())`, and runs none. Passes on any exception.
  virtual std::unique_ptr<Graph> capture(c10::function_ref<Arguments()> make_arguments,
                                         const Function& call) const = 0;
};

/// Throws an Obstacle if there is none for that GPU.
std::shared_ptr<const Backend> cuda_backend(c10::DeviceIndex device);

}  // namespace hotops::graphs::replay
