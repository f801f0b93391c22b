#include "graphs/driver/rewritten_file.h"

#include "graphs/model/script.h"
#include "graphs/passes/record.h"

namespace hotops::graphs::driver {
namespace {

/// Keeps the tensors on the devices that they were saved on, if this machine has those.
Script load_as_saved(const std::filesystem::path& path, std::vector<std::string>& notes) {
  try {
    return load_script(path, std::nullopt);
  } catch (const InputError&) {
    Script script = load_script(path, at::kCPU);  // Any other cause fails here again.
    notes.emplace_back(
        "the model was saved on a device that this machine lacks, so the new file holds CPU "
        "tensors; give a device when you load it");
    return script;
  }
}

}  // namespace

RewrittenFile::RewrittenFile(const Options& options, const std::vector<std::string>& passes)
    : file_(*options.output) {
  std::vector<std::string> notes;
  Script script = load_as_saved(options.model, notes);
  report_ = optimize(script.module, passes);
  report_.notes.insert(report_.notes.end(), notes.begin(), notes.end());

  std::string& record = script.extra_files[passes::kRecordFile];
  record = passes::updated_record(record, report_);
  script.module.save(file_.stream(), script.extra_files);
}

}  // namespace hotops::graphs::driver
