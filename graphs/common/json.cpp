#include "graphs/common/json.h"

#include <iconv.h>
#include <nlohmann/json.hpp>

#include <array>
#include <deque>
#include <limits>
#include <utility>
#include <vector>

#include "graphs/common/input_file.h"
#include "graphs/common/text.h"
#include "graphs/common/values.h"

namespace hotops::graphs {
namespace {

/// The text that follows a byte-order mark, as UTF-8. Windows PowerShell redirects to UTF-16.
std::string from_utf16(std::string text) {
  std::string utf8(text.size() / 2 * 3, '\0');
  char *in = text.data(), *out = utf8.data();
  size_t in_left = text.size(), out_left = utf8.size();
  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) refuse("this system cannot read UTF-16");
  ::iconv(converter, &in, &in_left, &out, &out_left);
  ::iconv_close(converter);
  if (in_left > 0) refuse("not valid UTF-16 at byte ", text.size() - in_left);
  utf8.resize(utf8.size() - out_left);
  return utf8;
}

/// JSON with a null for each NaN and Infinity, which the parser does not know.
struct StrictJson {
  std::string text;
  std::deque<c10::IValue> nulls;  ///< what each null in `text` stands for
};

/// An array or object that is open at some point of the text.
struct OpenContainer {
  bool is_array;
  int arrays_in_a_row;  ///< that opened with nothing between them, up to this one
  size_t items_before = 0;
  std::string_view key = {};  ///< an object's latest, with its quotes
};

c10::IValue outline_of(c10::ArrayRef<OpenContainer> open) {
  if (open.empty()) return {};
  const c10::IValue inner = outline_of(open.slice(1));
  if (!open[0].is_array) {
    auto dict = any_dict();
    dict.insert(open[0].key.starts_with('"') ? parse_json(open[0].key) : "", inner);
    return dict;
  }
  auto list = any_list();
  list.resize(open[0].items_before, c10::IValue());
  list.push_back(inner);
  return list;
}

/// Also checks the nesting, so that a refusal need not wait for the slower parser.
StrictJson to_strict_json(std::string_view text, const DeepArrayWatch& watch) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::array<std::pair<std::string_view, c10::IValue>, 4> tokens = {
      {{"null", {}},
       {"NaN", std::numeric_limits<double>::quiet_NaN()},
       {"Infinity", kInfinity},
       {"-Infinity", -kInfinity}}};
  if (text.find('\0') != text.npos) {  // The parser would take it for the end.
    refuse("not valid JSON: it holds a zero byte, as UTF-16 without a byte-order mark does");
  }
  StrictJson json;
  size_t copied = 0, string_start = 0;
  std::vector<OpenContainer> open, deep;
  bool seeks = watch.see != nullptr;  // until the first deep row has ended
  bool quoted = false;
  const char* const characters = text.data();
  for (size_t i = 0, size = text.size(); i < size; ++i) {
    const char c = characters[i];
    if (c == '"' && !quoted) string_start = i;
    quoted ^= c == '"';
    if (quoted) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      const bool is_first = !open.empty() && open.back().items_before == 0;
      const int in_a_row = c == '{' ? 0 : 1 + (is_first ? open.back().arrays_in_a_row : 0);
      open.push_back({c == '[', in_a_row});
      check_nesting(static_cast<int>(open.size()));
      if (seeks && in_a_row > watch.levels) deep = open;
    } else if (open.empty() && (c == ']' || c == '}' || c == ',' || c == ':')) {
      break;  // The parser will say what is wrong.
    } else if (c == ']' || c == '}') {
      open.pop_back();
      seeks &= deep.empty();
    } else if (c == ',') {
      ++open.back().items_before;
      seeks &= deep.empty();
    } else if (c == ':') {
      open.back().key = text.substr(string_start, i - string_start);
    } else if (i >= copied && (c == 'n' || c == 'N' || c == 'I' || c == '-')) {
      for (const auto& [token, value] : tokens) {
        if (!text.substr(i).starts_with(token)) continue;
        json.nulls.push_back(value);
        json.text.append(text.substr(copied, i - copied)).append("null");
        copied = i + token.size();
      }
    }
  }
  // An outline has a place for each item before the deep array, and must stay small.
  const auto is_short = [](const OpenContainer& one) { return one.items_before < 10'000; };
  if (!deep.empty() && std::ranges::all_of(deep, is_short)) watch.see(outline_of(deep));
  json.text.append(text.substr(copied));
  return json;
}

/// Receives the parser's events.
class ValueBuilder {
 public:
  ValueBuilder(std::deque<c10::IValue> nulls, size_t longest_array)
      : nulls_(std::move(nulls)), longest_array_(longest_array) {}

  bool null() {
    add(nulls_.at(0));
    nulls_.pop_front();
    return true;
  }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) {
    if (!std::in_range<int64_t>(value)) refuse(value, " does not fit in a 64-bit integer");
    return add(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(const std::string& value) { return add(value); }
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }
  bool key(const std::string& name) {
    if (open_.back().toGenericDict().contains(name)) refuse("the key '", name, "' appears twice");
    key_ = name;
    return true;
  }
  bool start_object(size_t /*size*/) { return open(any_dict()); }
  bool start_array(size_t /*size*/) { return open(any_list()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  static bool parse_error(size_t /*at*/, const std::string& /*token*/, const std::exception& e) {
    const std::string message = cause(e);  // "[json.exception.parse_error.101] parse error at ..."
    refuse("not valid JSON:", message.substr(message.find(']') + 1));
  }

  const c10::IValue& root() const { return root_; }

 private:
  bool add(const c10::IValue& value) {
    if (open_.empty()) {
      root_ = value;
    } else if (open_.back().isList()) {
      const c10::List<c10::IValue> list = open_.back().toList();
      if (list.size() == longest_array_)
        refuse("an array is past the limit of ", longest_array_, " items");
      list.push_back(value);
    } else {
      open_.back().toGenericDict().insert(key_, value);
    }
    return true;
  }
  bool open(const c10::IValue& container) {
    add(container);
    open_.push_back(container);
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  std::deque<c10::IValue> nulls_;
  size_t longest_array_;
  std::vector<c10::IValue> open_;
  std::string key_;
  c10::IValue root_;
};

c10::IValue parse_strict(StrictJson json, size_t longest_array) {
  ValueBuilder builder(std::move(json.nulls), longest_array);
  nlohmann::json::sax_parse(json.text, &builder);
  return builder.root();
}

}  // namespace

c10::IValue parse_json(std::string_view text, size_t longest_array) {
  return parse_strict(to_strict_json(text, {}), longest_array);
}

c10::IValue read_json_file(const std::filesystem::path& path, const DeepArrayWatch& watch) {
  const InputFile file(path);
  std::string text = FileStream(file).text(file.size(), "the JSON");
  const bool is_utf16 = text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff");
  if (is_utf16) text = from_utf16(std::move(text));
  return parse_strict(to_strict_json(text, watch), SIZE_MAX);
}

}  // namespace hotops::graphs
