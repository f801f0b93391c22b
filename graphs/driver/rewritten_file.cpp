#include "graphs/driver/rewritten_file.h"

#include <set>

#include "graphs/model/precision.h"
#include "graphs/model/script.h"
#include "graphs/model/script_graph.h"
#include "graphs/passes/engine/calls.h"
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

/// What is written is always a TorchScript archive for libtorch's full interpreter.
void note_format(const Options& options, std::vector<std::string>& notes) {
  const std::set<std::string> other_formats = {".ff", ".onnx", ".pt2", ".pte"};
  const std::string extension = options.output->extension().string();
  const Archive archive(options.model);
  if (archive.format() != Format::kTorchScript || archive.has("bytecode.pkl") ||
      extension == ".ptl") {
    notes.push_back(options.output->string() +
                    " is a TorchScript archive with no bytecode: torch.jit.load opens it, and the "
                    "mobile interpreter does not");
  } else if (other_formats.contains(extension)) {
    notes.push_back(options.output->string() + " is a TorchScript archive, whatever its name");
  }
}

/// A layer whose code has been inlined into its caller's keeps a method that nothing calls, so this
/// starts from the top module's methods, or from its submodules' if it has none.
void add_operators(const torch::jit::Module& module, std::set<std::string>& operators) {
  for (passes::GraphFunction* method : passes::methods_and_hooks(module)) {
    for (const passes::GraphFunction* function : passes::functions_of(*method)) {
      for (const torch::jit::Node* node : passes::all_nodes(*function->graph())) {
        if (passes::is_ours(node)) operators.insert(node->kind().toQualString());
      }
    }
  }
  if (!module.type()->methods().empty()) return;
  for (const torch::jit::Module& child : module.children()) add_operators(child, operators);
}

}  // namespace

RewrittenFile::RewrittenFile(const Options& options, std::vector<std::string> passes,
                             Console& console)
    : file_(*options.output), passes_(std::move(passes)) {
  std::vector<std::string> notes;
  console.progress("loading " + options.model.filename().string());
  Script script = load_as_saved(options.model, notes);
  note_format(options, notes);
  console.progress("rewriting");
  report_ = optimize(script.module, passes_);
  // Afterwards, since a scripted convolution can hold the setting only once it is ours.
  if (options.model_options.fp32) {
    forbid_tf32(script.module);
    notes.emplace_back(
        "--fp32 turned TF32 off in the file's convolutions; other operators follow the "
        "settings of the process that loads it");
  }
  report_.notes.insert(report_.notes.end(), notes.begin(), notes.end());
  add_operators(script.module, operators_);

  console.progress("saving");
  std::string& record = script.extra_files[passes::kRecordFile];
  record = passes::updated_record(record, report_);
  join_source_lines(script.module);
  script.module.save(file_.stream(), script.extra_files);
}

}  // namespace hotops::graphs::driver
