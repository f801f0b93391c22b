#include "graphs/replay/replayer.h"

#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include "graphs/common/text.h"
#include "graphs/replay/modes.h"
#include "graphs/replay/watch.h"
#include "hotops/outputs.h"

namespace hotops::graphs::replay {
namespace {

/// Kernels that add by atomics round differently each time, by far less than these.
constexpr double kMostError = 1e-4;
constexpr double kMostErrorIn16Bits = 3e-2;

/// The last defence, against such things as a kernel on another stream, which no graph records.
void check_alike(const c10::IValue& replayed, const c10::IValue& ordinary) {
  for (const Difference& difference : compare(replayed, ordinary)) {
    if (difference.mismatch.empty() && difference.max_error == 0) continue;
    if (difference.mismatch.empty() &&
        difference.relative_error <=
            (c10::elementSize(difference.dtype) < 4 ? kMostErrorIn16Bits : kMostError)) {
      continue;
    }
    throw std::runtime_error("on trial, its " + difference.name + " was not the ordinary call's");
  }
}

bool share_memory(const std::vector<at::Tensor>& tensors) {
  for (auto one = tensors.begin(); one != tensors.end(); ++one) {
    const auto shares = [&](const at::Tensor& other) { return other.is_alias_of(*one); };
    if (std::any_of(tensors.begin(), one, shares)) return true;
  }
  return false;
}

std::shared_ptr<const Backend> backend_for(c10::Device device) {
  if (!device.is_cuda()) throw Obstacle("the model is not on a CUDA GPU");
  return cuda_backend(device.index());
}

}  // namespace

Replayer::Replayer(Subject subject, const ReplayOptions& options,
                   std::shared_ptr<const Backend> backend)
    : subject_(std::move(subject)), backend_(std::move(backend)), cache_(options) {
  if (subject_.obstacle) cache_.note(*subject_.obstacle);
  try {
    if (!backend_) backend_ = backend_for(subject_.device);
  } catch (const Obstacle& obstacle) {
    subject_.obstacle = obstacle.what();
    cache_.note(obstacle.what());
  }
}

Replayer::Request Replayer::request_for(const Arguments& arguments) const {
  backend_->check_usable();
  Request request{arguments, describe_values(arguments, subject_.device, "the arguments"),
                  describe_state(subject_.state, subject_.device)};
  append_modes(request.described.key);
  // Copying each of them back could undo a write to another.
  if (subject_.hides_writes && share_memory(request.described.tensors))
    throw Obstacle("the arguments of a package include two views of one tensor");
  return request;
}

c10::IValue Replayer::operator()(const Arguments& arguments) {
  const c10::DeviceGuard guard(subject_.device);
  std::optional<std::string> obstacle = subject_.obstacle;
  std::optional<Request> request;
  try {
    if (!obstacle) request.emplace(request_for(arguments));
  } catch (const Obstacle& error) {
    obstacle = error.what();
  }

  Cache::Choice choice;
  {
    Recordings dropped;
    const std::scoped_lock lock(mutex_);
    if (obstacle) cache_.pass_by(*obstacle);
    if (request) choice = cache_.choose(request->state, request->described.key, dropped);
  }
  if (request && choice.recording) return (*choice.recording)(request->described.tensors);
  if (request && choice.capture) return call_and_capture(*request);
  c10::IValue result = subject_.call(arguments);
  if (request && choice.warmup_step) {
    const std::scoped_lock lock(mutex_);
    cache_.end_warmup(request->described.key, *choice.warmup_step);
  }
  return result;
}

c10::IValue Replayer::call_and_capture(const Request& request) {
  Cache::Outcome outcome{.note = "the model raised an error while it was watched"};
  const auto end = c10::make_scope_exit([&] {
    Recordings dropped;
    const std::scoped_lock lock(mutex_);
    cache_.end_capture(request.state, request.described.key, outcome, dropped);
  });
  c10::IValue result;
  const std::optional<std::string> seen =
      watch([&] { result = subject_.call(request.arguments); },
            {request.described.tensors, subject_.weights()}, subject_.device);
  try {
    if (seen) throw Obstacle(*seen);
    outcome = {.recording = capture(request, result)};
  } catch (const Obstacle& obstacle) {
    outcome = {.note = obstacle.what(), .is_final = true};
  } catch (const std::exception& error) {
    outcome.note = "a capture failed (" + cause(error) + ")";
  }
  return result;
}

std::shared_ptr<const Recording> Replayer::capture(const Request& request,
                                                   const c10::IValue& result) const {
  if (subject_.check_state) subject_.check_state();
  const std::vector<at::Tensor>& tensors = request.described.tensors;
  const Request after = request_for(request.arguments);
  if (after.state != request.state) throw Obstacle("the model changes its attributes");
  if (after.described.key != request.described.key ||
      !std::ranges::equal(after.described.tensors, tensors, &at::Tensor::is_same)) {
    throw Obstacle("the model changes its arguments, or torch's settings");
  }
  describe_values(result, subject_.device, "the outputs");

  const auto recording =
      std::make_shared<const Recording>(*backend_, subject_, request.arguments, tensors);
  if (!subject_.hides_writes) check_alike((*recording)(tensors), result);
  return recording;
}

ReplayStatus Replayer::status() const {
  const std::scoped_lock lock(mutex_);
  return cache_.status();
}

}  // namespace hotops::graphs::replay
