// Bounded reading. Errors here give the cause alone; `reading` adds the file's name.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "graphs/common/text.h"

namespace hotops::graphs {

/// The most text that is parsed at once: a JSON file, a header, a zip directory. It is the limit
/// that safetensors sets for its own header.
inline constexpr uint64_t kMaxTextBytes = 100'000'000;

/// Runs `work`, and turns whatever it throws into an InputError that names `what`.
template <typename Work>
auto reading(const std::string& what, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    refuse(what, ": ", error.what());
  } catch (const std::exception& error) {
    refuse(what, ": ", cause(error));
  }
}

/// The unsigned little-endian integer that fills `bytes`.
uint64_t little_endian(std::string_view bytes);
/// `value` as a little-endian integer of so many bytes.
std::string little_endian_bytes(uint64_t value, int width);

/// A regular file that is not empty.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }
  /// Enough of the first bytes to tell the format.
  std::string head() const;
  void read(uint64_t offset, void* destination, uint64_t count) const;

 private:
  std::filesystem::path path_;
  uint64_t size_ = 0;
  int descriptor_ = -1;
};

/// A known number of bytes, read front to back.
class ByteStream {
 public:
  explicit ByteStream(uint64_t size) : remaining_(size) {}
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;
  virtual ~ByteStream() = default;

  uint64_t remaining() const { return remaining_; }
  /// Refuses a `count` beyond the end, saying that `what` needs it.
  void require(uint64_t count, std::string_view what) const;
  void read(void* destination, uint64_t count);
  std::string text(uint64_t count, std::string_view what);

 private:
  /// Produces the next bytes, which `remaining` already leaves out.
  virtual void fill(void* destination, uint64_t count) = 0;

  uint64_t remaining_;
};

/// The rest of a file from `offset`.
class FileStream final : public ByteStream {
 public:
  explicit FileStream(const InputFile& file, uint64_t offset = 0);

 private:
  void fill(void* destination, uint64_t count) override;

  const InputFile& file_;
  uint64_t offset_;
};

}  // namespace hotops::graphs
