// Zip archives, which hold .npz files and all of torch's formats. libtorch's own reader takes only
// its own layout, and checks neither sizes nor checksums.
#pragma once

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "graphs/common/input_file.h"

namespace hotops::graphs {

bool starts_like_zip(std::string_view head);

struct ZipMember {
  std::string name;
  uint64_t offset = 0;  ///< of its local header
  uint64_t size = 0;
  uint64_t packed_size = 0;
  uint32_t checksum = 0;
  bool deflated = false;
};

/// The files in the archive, in its order. No size exceeds what the archive can hold.
std::vector<ZipMember> list_zip(const InputFile& file);

/// The content of `member`. Reading its last byte verifies the checksum.
std::unique_ptr<ByteStream> open_member(const InputFile& file, const ZipMember& member);

/// Writes members without compression, in the zip64 layout whatever their size.
class ZipWriter {
 public:
  using Sink = std::function<void(std::string_view)>;

  explicit ZipWriter(std::ostream& out) : out_(out) {}

  /// Calls `produce` twice: for the checksum, and to write.
  void add(const std::string& name, const std::function<void(const Sink&)>& produce);
  void finish();

 private:
  void write(std::string_view bytes);

  std::ostream& out_;
  uint64_t offset_ = 0;
  uint64_t count_ = 0;
  std::string directory_;
};

/// `value` as a little-endian integer of so many bytes.
std::string little_endian_bytes(uint64_t value, int width);

namespace zip_signature {
inline constexpr std::string_view kMember = "PK\x03\x04";
inline constexpr std::string_view kDirectoryEntry = "PK\x01\x02";
inline constexpr std::string_view kEnd = "PK\x05\x06";
inline constexpr std::string_view kEnd64 = "PK\x06\x06";
inline constexpr std::string_view kEnd64Locator = "PK\x06\x07";
}  // namespace zip_signature

/// In a 32-bit field, says that the value is in the zip64 extra field.
inline constexpr uint64_t kSeeZip64 = 0xffffffff;

}  // namespace hotops::graphs
