#include "graphs/common/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstdio>
#include <deque>
#include <limits>
#include <utility>

#include "graphs/common/text.h"
#include "graphs/common/values.h"

namespace hotops::graphs {
namespace {

/// Windows PowerShell redirects to UTF-16. JSON has an escape for each of its code units.
std::string without_utf16(std::string_view text) {
  const bool marked = text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff");
  if (!marked && (text.size() < 2 || (text[0] != '\0' && text[1] != '\0'))) {
    return std::string(text);
  }
  if (text.size() % 2 != 0) refuse("not valid JSON: neither UTF-8 nor UTF-16");
  const size_t high = text[0] == '\xfe' || text[0] == '\0' ? 0 : 1;
  std::string ascii;
  for (size_t i = marked ? 2 : 0; i < text.size(); i += 2) {
    const unsigned unit = (text[i + high] & 0xff) << 8 | (text[i + 1 - high] & 0xff);
    std::array<char, 8> spelling{static_cast<char>(unit)};
    if (unit == 0 || unit > 0x7f) std::snprintf(spelling.data(), spelling.size(), "\\u%04x", unit);
    ascii += spelling.data();
  }
  return ascii;
}

/// The parser knows no NaN or Infinity, so each becomes a null. Returns what every null stands for.
std::deque<c10::IValue> replace_non_finite(std::string& text) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::array<std::pair<std::string_view, c10::IValue>, 4> tokens = {
      {{"null", {}},
       {"NaN", std::numeric_limits<double>::quiet_NaN()},
       {"Infinity", kInfinity},
       {"-Infinity", -kInfinity}}};
  std::deque<c10::IValue> nulls;
  std::string result;
  bool quoted = false;
  for (std::string_view rest = text; !rest.empty();) {
    const auto* token = quoted ? tokens.end() : std::ranges::find_if(tokens, [&](const auto& t) {
      return rest[0] == t.first[0] && rest.starts_with(t.first);
    });
    if (token != tokens.end()) {
      nulls.push_back(token->second);
      result += "null";
      rest.remove_prefix(token->first.size());
      continue;
    }
    if (rest[0] == '\0') refuse("not valid JSON: it holds a zero byte");  // or parsing ends there
    quoted ^= rest[0] == '"';
    const std::string_view next = rest.substr(0, quoted && rest[0] == '\\' ? 2 : 1);
    result += next;
    rest.remove_prefix(next.size());
  }
  text = std::move(result);
  return nulls;
}

/// Receives the parser's events.
class ValueBuilder {
 public:
  explicit ValueBuilder(std::deque<c10::IValue> nulls) : nulls_(std::move(nulls)) {}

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
      open_.back().toList().push_back(value);
    } else {
      open_.back().toGenericDict().insert(key_, value);
    }
    return true;
  }
  bool open(const c10::IValue& container) {
    add(container);
    open_.push_back(container);
    check_nesting(static_cast<int>(open_.size()));
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  std::deque<c10::IValue> nulls_;
  std::vector<c10::IValue> open_;
  std::string key_;
  c10::IValue root_;
};

}  // namespace

c10::IValue parse_json(std::string_view text) {
  std::string utf8 = without_utf16(text);
  ValueBuilder builder(replace_non_finite(utf8));
  nlohmann::json::sax_parse(utf8, &builder);
  return builder.root();
}

}  // namespace hotops::graphs
