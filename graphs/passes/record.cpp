#include "graphs/passes/record.h"

#include <caffe2/serialize/inline_container.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace hotops::graphs {
namespace passes {

std::optional<OptimizeRecord> parse_record(std::string_view text) {
  try {
    const nlohmann::json json = nlohmann::json::parse(text);
    OptimizeRecord record;
    json.at("version").get_to(record.version);
    json.at("passes").get_to(record.passes);
    return record;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

std::string updated_record(std::string_view previous, const OptimizeReport& report) {
  std::vector<std::string> applied = parse_record(previous).value_or(OptimizeRecord{}).passes;
  for (const Rewrite& rewrite : report.rewrites) {
    if (std::ranges::count(applied, rewrite.pass) == 0) applied.push_back(rewrite.pass);
  }
  return nlohmann::json{{"version", HOTOPS_VERSION}, {"passes", applied}}.dump();
}

}  // namespace passes

std::optional<OptimizeRecord> read_optimize_record(const std::filesystem::path& archive) {
  try {
    caffe2::serialize::PyTorchStreamReader reader(archive.string());
    const auto [data, size] = reader.getRecord(std::string("extra/") + passes::kRecordFile);
    return passes::parse_record({static_cast<const char*>(data.get()), size});
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

}  // namespace hotops::graphs
