// Tells files apart by content, and opens torch's archives.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graphs/common/zip.h"

namespace hotops::graphs {

enum class Format {
  kNpy,
  kNpz,
  kSafetensors,
  kTorchSave,
  kPickle,  ///< torch.save before 1.6, or with _use_new_zipfile_serialization=False
  kTorchScript,
  kFlatbuffer,       ///< TorchScript as torch.jit.save_jit_module_to_flatbuffer writes it
  kPackage,          ///< a .pt2 compiled by AOTInductor
  kExportedProgram,  ///< a .pt2 that is not compiled
  kShardIndex,       ///< the JSON that says which file of a checkpoint holds which tensor
  kLfsPointer,
  kOther,
};

/// For messages: "a NumPy .npy file".
std::string describe(Format format);

/// An open file of any format. Errors give the cause alone; `reading` adds the file's name.
class Archive {
 public:
  explicit Archive(const std::filesystem::path& path);

  const InputFile& file() const { return file_; }
  Format format() const { return format_; }
  /// Only for the formats that are zip archives.
  const ZipReader& zip() const { return zip_.value(); }

  // Torch keeps its records in one top folder, which these names leave out.
  std::vector<std::string> records(std::string_view prefix = "") const;
  bool has(const std::string& record) const { return records_.contains(record); }
  std::unique_ptr<ByteStream> open(const std::string& record) const;
  std::string text(const std::string& record) const;

  /// Reads everything once. libtorch would take damaged weights as they are.
  void verify_checksums() const;

 private:
  Format zip_format() const;

  InputFile file_;
  std::optional<ZipReader> zip_;
  std::map<std::string, const ZipMember*> records_;
  Format format_ = Format::kOther;
};

}  // namespace hotops::graphs
