// A pickle is a program for a stack machine; Python's pickletools module documents it. This runs
// the program on the depths and sizes of values, in place of the values.
#include "graphs/tensor_files/pickle_limits.h"

#include <algorithm>
#include <vector>

#include "graphs/common/input_file.h"
#include "graphs/common/values.h"

namespace hotops::graphs {
namespace {

constexpr uint64_t kStringBytesPerValue = 256;

class PickleSurveyor {
 public:
  explicit PickleSurveyor(std::string_view pickle) : rest_(pickle) {}

  PickleSurvey run() {
    try {
      while (!survey_.understood) step(take(1)[0]);
    } catch (const NotUnderstood&) {
      return survey_;
    }
    return survey_;
  }

 private:
  struct NotUnderstood : std::exception {};

  struct Value {
    uint32_t size = 1;  ///< itself and all that it holds, each repetition counted
    uint8_t depth = 0;
    bool is_held = false;
    bool makes_tensors = false;  ///< a function such as torch._utils._rebuild_tensor_v2
  };
  using Id = uint32_t;  // an index into values_
  static constexpr Id kAnyNumber = 0;

  void step(char instruction) {
    switch (instruction) {
      case '.':  // STOP
        survey_.understood = true;
        return;
      case '\x80':  // PROTO
        return expect(operand(1) == 2);
      case '(':  // MARK
        return marks_.push_back(stack_.size());
      case 'N':     // NONE
      case '\x88':  // NEWTRUE
      case '\x89':  // NEWFALSE
        return push_number(0);
      case 'K':  // BININT1
        return push_number(1);
      case 'M':  // BININT2
        return push_number(2);
      case 'J':  // BININT
        return push_number(4);
      case 'G':  // BINFLOAT
        return push_number(8);
      case '\x8a':  // LONG1
        return push_number(operand(1));
      case '\x8b':  // LONG4
        return push_number(operand(4));
      case 'X':  // BINUNICODE
        return push(
            {.size = static_cast<uint32_t>(1 + take(operand(4)).size() / kStringBytesPerValue)});
      case 'c':  // GLOBAL
        return push_global();
      case ']':  // EMPTY_LIST
      case '}':  // EMPTY_DICT
      case ')':  // EMPTY_TUPLE
        return push({});
      case '\x85':  // TUPLE1
      case '\x86':  // TUPLE2
      case '\x87':  // TUPLE3
        return push_container(instruction - '\x84');
      case 't':  // TUPLE
      case 'l':  // LIST
      case 'd':  // DICT
        return push_container(count_since_mark());
      case 'a':  // APPEND
      case 'b':  // BUILD
        return append(1);
      case 's':  // SETITEM
        return append(2);
      case 'e':  // APPENDS
      case 'u':  // SETITEMS
        return append(count_since_mark());
      case 'R':     // REDUCE
      case '\x81':  // NEWOBJ
        return call();
      case 'Q':  // BINPERSID
        pop();
        return push({});
      case 'q':  // BINPUT
      case 'r':  // LONG_BINPUT
        return remember(operand(instruction == 'q' ? 1 : 4));
      case 'h':  // BINGET
      case 'j':  // LONG_BINGET
        return repeat(operand(instruction == 'h' ? 1 : 4));
      default:
        throw NotUnderstood();
    }
  }

  static void expect(bool holds) {
    if (!holds) throw NotUnderstood();
  }
  std::string_view take(uint64_t count) {
    expect(count <= rest_.size());
    const std::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return bytes;
  }
  uint64_t operand(uint64_t width) { return little_endian(take(width)); }
  std::string line() {
    std::string text(take(rest_.find('\n')));
    take(1);
    return text;
  }

  void push(const Value& value) {
    stack_.push_back(static_cast<Id>(values_.size()));
    values_.push_back(value);
    count(1);
  }
  Id pop() {
    expect(!stack_.empty());
    const Id top = stack_.back();
    stack_.pop_back();
    return top;
  }
  size_t count_since_mark() {
    expect(!marks_.empty() && marks_.back() <= stack_.size());
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void push_number(uint64_t width) {
    take(width);
    stack_.push_back(kAnyNumber);
  }
  void push_global() {
    const std::string module = line();
    survey_.globals.insert(module + "." + line());
    push({.makes_tensors = module == "torch._utils"});
  }
  void push_container(size_t count) {
    expect(count <= stack_.size());
    push({});
    std::rotate(stack_.end() - static_cast<int64_t>(count) - 1, stack_.end() - 1, stack_.end());
    append(count);
  }

  /// Moves the top `count` values into the one below them.
  void append(size_t count) {
    expect(count < stack_.size() && stack_[stack_.size() - count - 1] != kAnyNumber);
    Value& container = values_[stack_[stack_.size() - count - 1]];
    for (size_t i = 0; i < count; ++i) {
      Value& item = values_[pop()];
      item.is_held = true;
      container.size += item.size;
      container.depth = std::max<int>(container.depth, item.depth + 1);
    }
    // A value is finished before it goes into another, unless it holds itself, without end.
    check_nesting(container.is_held ? kMaxNesting + 1 : container.depth);
  }

  /// The result is a tensor, or else at most what the tuple of arguments holds.
  void call() {
    const Value arguments = values_[pop()];
    if (values_[pop()].makes_tensors) return push({});
    push({.size = arguments.size, .depth = static_cast<uint8_t>(std::max(arguments.depth - 1, 0))});
  }

  void remember(uint64_t slot) {
    expect(!stack_.empty() && slot <= memo_.size());  // Slots are used in order.
    memo_.resize(std::max<size_t>(memo_.size(), slot + 1));
    memo_[slot] = stack_.back();
  }
  void repeat(uint64_t slot) {
    expect(slot < memo_.size());
    stack_.push_back(memo_[slot]);
    count(values_[memo_[slot]].size);
  }
  void count(int64_t values) {
    counted_ += values;
    if (counted_ <= kMaxUnfoldedValues) return;
    refuse("unfolds past the limit of ", kMaxUnfoldedValues, " values");
  }

  std::string_view rest_;
  std::vector<Value> values_ = {Value{}};
  std::vector<Id> stack_;
  std::vector<Id> memo_;
  std::vector<size_t> marks_;
  int64_t counted_ = 0;  ///< All but the numbers that are spelled out.
  PickleSurvey survey_;
};

}  // namespace

PickleSurvey survey_pickle(std::string_view pickle) { return PickleSurveyor(pickle).run(); }

}  // namespace hotops::graphs
