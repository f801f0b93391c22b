#include "graphs/driver/latency_report.h"

#include <cmath>

namespace hotops::graphs::driver {
namespace {

/// The least number that three digits cannot show without an exponent.
constexpr double kFourDigits = 999.5;

}  // namespace

std::string plain(double value) {
  return value < kFourDigits ? rounded(value) : c10::str(std::llround(value));
}

std::string duration(double ms) {
  return ms < kFourDigits ? plain(ms) + " ms" : plain(ms / 1000) + " s";
}

std::string percent(double share) { return c10::str(std::lround(100 * share), "%"); }

std::string speedup_text(const Latency& before, const Latency& after) {
  const bool is_real = is_slower(before, after) || is_slower(after, before);
  const char* const doubt = after.iterations < kFewestCallsToJudge
                                ? ", from too few calls to judge"
                                : ", which is within the spread of the timings";
  return c10::str("speed-up ", plain(before.median_ms / after.median_ms), "x",
                  is_real ? "" : doubt);
}

}  // namespace hotops::graphs::driver
