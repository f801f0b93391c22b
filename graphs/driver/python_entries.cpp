// What `python -m hotops optimize` calls through ctypes, so that both commands time and profile by
// the same code. Not public; registration/python/hotops/_command/measure.py is the other side.
//
// Each entry returns JSON that lasts until the next call: the report's `fields`, the same as
// `text`, and `notes`; or a `failure`.
#include <sstream>

#include "graphs/common/text.h"
#include "graphs/driver/optimize_report.h"
#include "graphs/driver/reach_notes.h"
#include "graphs/verify/reach.h"

namespace hotops::graphs::driver {
namespace {

/// Runs one of the caller's numbered steps. Returns false if that raised.
using PythonStep = bool (*)(int number);

Call call_of(PythonStep step, int number) {
  return [step, number] {
    if (!step(number)) throw ModelError("the model raised");
  };
}

const char* answer_in_json(const std::function<Json(Console&)>& measure) {
  static std::string answer;
  std::ostringstream text, progress;
  Json json;
  try {
    Console console(text, progress, /*err_is_terminal=*/true);
    json = measure(console);
    json["text"] = text.str();
  } catch (const std::exception& error) {
    json = {{"failure", cause(error)}};
  }
  answer = json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  return answer.c_str();
}

}  // namespace

/// Step 0 calls the original and step 1 the rewritten model. With 0 `iterations`, it chooses.
extern "C" const char* hotops_time(PythonStep step, const char* device, int64_t iterations) {
  return answer_in_json([&](Console& console) -> Json {
    TimingOptions options;
    if (iterations > 0) options.iterations = iterations;
    const std::vector<Latency> latencies =
        time_calls({call_of(step, 0), call_of(step, 1)}, c10::Device(device), options);
    print_timing(latencies[0], latencies[1], console);
    return {{"fields", timing_json(latencies[0], latencies[1])}, {"notes", Json::array()}};
  });
}

/// Step 2n prepares a call on set n of the arguments, and step 2n + 1 makes it. `operators` is a
/// JSON array of those of ours that the model holds.
extern "C" const char* hotops_reach(PythonStep step, const char* device, int64_t sets,
                                    const char* operators) {
  return answer_in_json([&](Console& console) -> Json {
    const c10::Device place(device);
    verification::ReachTally tally;
    for (int set = 0; set < sets; ++set) {
      call_of(step, 2 * set)();
      tally.add_profile(profile_call(
          [&] { tally.add_calls(verification::calls_of(call_of(step, 2 * set + 1))); }, place));
    }
    const Reach reach = tally.reach();
    const auto names = Json::parse(operators).get<std::set<std::string>>();
    print_reach(reach, console);
    return {{"fields", reach_json(reach)}, {"notes", reach_notes(reach, place, names)}};
  });
}

}  // namespace hotops::graphs::driver
