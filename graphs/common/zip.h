// Zip archives, which hold .npz files and all of torch's formats, through libzip. libtorch's own
// reader takes only its own layout, and checks neither sizes nor checksums.
#pragma once

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "graphs/common/input_file.h"

struct zip;

namespace hotops::graphs {

struct ZipMember {
  std::string name;
  uint64_t index = 0;  ///< in the archive's directory
  uint64_t size = 0;
  bool has_checksum = false;  ///< torch.save can be told to write zeros instead
};

class ZipReader {
 public:
  /// Reads the directory. `file` must outlive the reader, and the reader its streams.
  explicit ZipReader(const InputFile& file);

  /// The files in the archive, in its order. No size exceeds what the archive can hold.
  const std::vector<ZipMember>& members() const { return members_; }

  /// The content of `member`. Reading its last byte verifies the checksum.
  std::unique_ptr<ByteStream> open(const ZipMember& member) const;

 private:
  std::shared_ptr<zip> archive_;
  std::vector<ZipMember> members_;
};

/// Returns the next bytes of some content, which last until the next call; none at its end.
using Chunks = std::function<std::string_view()>;

struct NewZipMember {
  std::string name;
  uint64_t size = 0;
  Chunks content;
};

/// Writes the members without compression. `out` must be able to seek.
void write_zip(const std::vector<NewZipMember>& members, std::ostream& out);

}  // namespace hotops::graphs
