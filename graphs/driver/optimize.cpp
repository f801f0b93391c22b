// hotops optimize: rewrites a model, checks the saved result, and only then gives it its name.
#include "graphs/driver/command.h"
#include "graphs/driver/verify.h"

namespace hotops::graphs::driver {
namespace {

/// A smaller loss than this is within the noise of a short measurement.
constexpr double kSlower = 0.97;

std::vector<std::string> chosen_passes(const Options& options) {
  std::vector<std::string> chosen = options.only.empty() ? pass_names() : options.only;
  for (const std::string& name : options.skip) std::erase(chosen, name);
  return chosen;
}

double speedup(const Verification& verdict) {
  return verdict.latencies[0].median_ms / verdict.latencies[1].median_ms;
}

void print_json(const Options& options, const OptimizeReport& report, const Verification& verdict,
                Console& console) {
  std::vector<std::string> notes = report.notes;
  notes.insert(notes.end(), verdict.notes.begin(), verdict.notes.end());
  Json json = {{"model", options.model.string()},
               {"output", options.output->string()},
               {"written", verdict.failure.empty()},
               {"rewrites", to_json(report.rewrites)},
               {"verified", verdict.verified},
               {"differences", to_json(verdict.differences)},
               {"notes", notes}};
  if (!verdict.device.empty()) json["device"] = verdict.device;
  if (!verdict.pass_at_fault.empty()) json["pass_at_fault"] = verdict.pass_at_fault;
  if (!verdict.latencies.empty()) {
    json["original"] = to_json(verdict.latencies[0]);
    json["optimized"] = to_json(verdict.latencies[1]);
    json["speedup"] = speedup(verdict);
  }
  console.json(json);
}

void print_text(const Options& options, const OptimizeReport& report, const Verification& verdict,
                Console& console) {
  console.line(report.rewrites.empty() ? "Nothing to rewrite." : "Rewrites:");
  print_rewrites(report, console);

  if (!verdict.differences.empty()) {
    console.line(verdict.verified ? "Verified " : "Compared ", options.model_options.method,
                 " against the original on ", verdict.device, ":");
    print_differences(verdict.differences, console);
  }
  if (!verdict.latencies.empty()) {
    console.line("Time: ", rounded(verdict.latencies[0].median_ms), " ms before, ",
                 rounded(verdict.latencies[1].median_ms), " ms after; speed-up ",
                 rounded(speedup(verdict)), "x");
  }
  for (const std::string& note : verdict.notes) console.line("Note: ", note, ".");
  if (verdict.failure.empty()) console.line("Wrote ", options.output->string());
}

}  // namespace

int optimize_command(const Options& options, Console& console) {
  console.progress("rewriting");
  RewrittenFile rewritten(options, chosen_passes(options));
  const OptimizeReport& report = rewritten.report();

  Verification verdict = verify(rewritten, options, console);
  if (!verdict.latencies.empty() && speedup(verdict) < kSlower) {
    verdict.notes.push_back("with these inputs, the result is slower than the original on " +
                            verdict.device);
  }
  if (verdict.failure.empty()) rewritten.commit();

  (options.json ? print_json : print_text)(options, report, verdict, console);
  if (!verdict.failure.empty()) throw ModelError("nothing was written: " + verdict.failure);
  return 0;
}

}  // namespace hotops::graphs::driver
