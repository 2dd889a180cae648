#include "io/formats/pickle.hpp"

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "io/limits.hpp"
#include "kernelscope/codec.hpp"

namespace kernelscope::io {
namespace {

using kind = pickled::kind;

/// Named as in Python's pickletools.
// clang-format off
enum class opcode : std::uint8_t {
  mark = '(', stop = '.', pop = '0', pop_mark = '1', dup = '2', binfloat = 'G', text_int = 'I', binint = 'J',
  binint1 = 'K', text_long = 'L', binint2 = 'M', none = 'N', binpersid = 'Q', reduce = 'R', binstring = 'T',
  short_binstring = 'U', binunicode = 'X', binbytes = 'B', short_binbytes = 'C', append = 'a', build = 'b',
  global = 'c', dict = 'd', empty_dict = '}', appends = 'e', binget = 'h', long_binget = 'j', list = 'l',
  empty_list = ']', binput = 'q', long_binput = 'r', setitem = 's', tuple = 't', empty_tuple = ')', setitems = 'u',
  proto = 0x80, newobj = 0x81, tuple1 = 0x85, tuple2 = 0x86, tuple3 = 0x87, newtrue = 0x88, newfalse = 0x89,
  long1 = 0x8A, long4 = 0x8B, short_binunicode = 0x8C, binunicode8 = 0x8D, binbytes8 = 0x8E, empty_set = 0x8F,
  additems = 0x90, frozenset = 0x91, newobj_ex = 0x92, stack_global = 0x93, memoize = 0x94, frame = 0x95,
  bytearray8 = 0x96,
};
// clang-format on

constexpr int newest_protocol = 5;

class machine {
 public:
  machine(cursor& in, std::deque<pickled>& values) : in_(in), values_(values) {}

  const pickled* run() {
    for (auto code = in_.read<opcode>(); code != opcode::stop; code = in_.read<opcode>()) {
      if (std::max({values_.size(), stack_.size(), marks_.size(), memo_.size()}) > limits::pickle_values) {
        refuse("the pickle has too many values: the limit is {}", limits::pickle_values);
      }
      step(code);
    }
    return pop();
  }

 private:
  void step(opcode code) {
    // clang-format off
    switch (code) {
      case opcode::proto:            return check_protocol(in_.read<std::uint8_t>());
      case opcode::frame:            in_.take(8); return;
      case opcode::mark:             return marks_.push_back(stack_.size());
      case opcode::pop:              pop(); return;
      case opcode::pop_mark:         pop_last(since_mark()); return;
      case opcode::dup:              return stack_.push_back(top());

      case opcode::none:             return push({});
      case opcode::newtrue:          return push_integer(1);
      case opcode::newfalse:         return push_integer(0);
      case opcode::binint:           return push_integer(in_.read<std::int32_t>());
      case opcode::binint1:          return push_integer(in_.read<std::uint8_t>());
      case opcode::binint2:          return push_integer(in_.read<std::uint16_t>());
      case opcode::long1:            return push_long(counted_bytes<std::uint8_t>());
      case opcode::long4:            return push_long(counted_bytes<std::uint32_t>());
      case opcode::text_int:
      case opcode::text_long:        return push_decimal(in_.take_line());
      case opcode::binfloat:         in_.take(8); return push({kind::other});

      case opcode::short_binstring:
      case opcode::short_binunicode: return push_text(kind::string, counted_bytes<std::uint8_t>());
      case opcode::binstring:
      case opcode::binunicode:       return push_text(kind::string, counted_bytes<std::uint32_t>());
      case opcode::binunicode8:      return push_text(kind::string, counted_bytes<std::uint64_t>());
      case opcode::short_binbytes:   return push_text(kind::bytes, counted_bytes<std::uint8_t>());
      case opcode::binbytes:         return push_text(kind::bytes, counted_bytes<std::uint32_t>());
      case opcode::binbytes8:
      case opcode::bytearray8:       return push_text(kind::bytes, counted_bytes<std::uint64_t>());

      case opcode::empty_tuple:
      case opcode::empty_list:
      case opcode::empty_set:        return collect(kind::sequence, 0);
      case opcode::tuple1:           return collect(kind::sequence, 1);
      case opcode::tuple2:           return collect(kind::sequence, 2);
      case opcode::tuple3:           return collect(kind::sequence, 3);
      case opcode::tuple:
      case opcode::list:
      case opcode::frozenset:        return collect(kind::sequence, since_mark());
      case opcode::empty_dict:       return collect(kind::dict, 0);
      case opcode::dict:             return collect(kind::dict, since_mark());
      case opcode::append:           return extend(1, false);
      case opcode::appends:
      case opcode::additems:         return extend(since_mark(), false);
      case opcode::setitem:          return extend(2, true);
      case opcode::setitems:         return extend(since_mark(), true);

      case opcode::binput:           return remember(in_.read<std::uint8_t>());
      case opcode::long_binput:      return remember(in_.read<std::uint32_t>());
      case opcode::memoize:          return remember(memo_.size());
      case opcode::binget:           return recall(in_.read<std::uint8_t>());
      case opcode::long_binget:      return recall(in_.read<std::uint32_t>());

      case opcode::global:           push_text(kind::string, in_.take_line());
                                     push_text(kind::string, in_.take_line());
                                     [[fallthrough]];
      case opcode::stack_global:     return collect(kind::global, 2);
      case opcode::newobj_ex:        pop(); [[fallthrough]];
      case opcode::newobj:
      case opcode::reduce:           return push_call();
      case opcode::build:            return set_state();
      case opcode::binpersid:        return push({.is = kind::persistent, .arguments = pop()});
      default:                       break;
    }
    // clang-format on
    refuse("the pickle has the unknown opcode {:#04x} at byte {}", static_cast<int>(code), in_.position() - 1);
  }

  [[noreturn]] void refuse_here(const char* cause) const {
    refuse("the pickle is damaged at byte {}: {}", in_.position(), cause);
  }

  static void check_protocol(int protocol) {
    if (protocol > newest_protocol) refuse("pickle protocol {}; expected at most {}", protocol, newest_protocol);
  }

  template <class Count>
  std::string_view counted_bytes() {
    return in_.take(in_.read<Count>());
  }

  void push(pickled value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void push_integer(std::int64_t number) { push({.is = kind::integer, .number = number}); }
  void push_text(kind is, std::string_view text) { push({.is = is, .text = text}); }

  void push_long(std::string_view bytes) {
    if (bytes.size() > 8) return push({kind::other});
    std::uint64_t code = 0;
    std::memcpy(&code, bytes.data(), bytes.size());
    push_integer(bytes.empty() ? 0 : detail::sign_extend(code, static_cast<int>(bytes.size()) * 8));
  }

  void push_decimal(std::string_view digits) {
    std::int64_t number = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc())
      return push({kind::other});
    push_integer(number);
  }

  void push_call() {
    const pickled* const arguments = pop();
    push({.is = kind::call, .callee = pop(), .arguments = arguments});
  }

  void set_state() {
    const pickled* const state = pop();
    if (top()->is != kind::call) refuse_here("state for something that is no object");
    top()->state = state;
  }

  pickled* top() const {
    if (stack_.empty()) refuse_here("its stack is empty");
    return stack_.back();
  }

  pickled* pop() {
    pickled* const value = top();
    stack_.pop_back();
    return value;
  }

  std::size_t since_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) refuse_here("a mark is missing");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  std::vector<const pickled*> pop_last(std::size_t count) {
    if (count > stack_.size()) refuse_here("its stack is empty");
    std::vector<const pickled*> items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  void collect(kind is, std::size_t count) {
    if (is == kind::dict && count % 2 != 0) refuse_here("a key has no value");
    push({.is = is, .keyed = is == kind::dict, .items = pop_last(count)});
  }

  void extend(std::size_t count, bool keyed) {
    const std::vector<const pickled*> items = pop_last(count);
    pickled& target = *top();
    if (target.is == kind::call && target.items.empty()) target.keyed = keyed;
    const bool container = target.is == kind::call || target.is == kind::dict || target.is == kind::sequence;
    if (!container || target.keyed != keyed || (keyed && count % 2 != 0)) refuse_here("items that do not fit");
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  void remember(std::uint64_t slot) { memo_[slot] = top(); }

  void recall(std::uint64_t slot) {
    const auto found = memo_.find(slot);
    if (found == memo_.end()) refuse_here("a reference to nothing");
    stack_.push_back(found->second);
  }

  cursor& in_;
  std::deque<pickled>& values_;
  std::vector<pickled*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, pickled*> memo_;
};

}  // namespace

const pickled& pickled::at(std::size_t position) const {
  if (is != kind::sequence || position >= items.size()) refuse("damaged: expected a tuple of {} or more", position + 1);
  return *items[position];
}

std::int64_t pickled::as_integer() const {
  if (is != kind::integer) refuse("damaged: expected an integer");
  return number;
}

std::string_view pickled::as_string() const {
  if (is != kind::string) refuse("damaged: expected a string");
  return text;
}

const pickled* pickled::find(std::string_view key) const {
  for (std::size_t index = 0; keyed && index < items.size(); index += 2) {
    if (items[index]->is == kind::string && items[index]->text == key) return items[index + 1];
  }
  return nullptr;
}

const pickled* find_attribute(const pickled* state, std::string_view name) {
  if (state == nullptr) return nullptr;
  if (state->is != kind::sequence || state->items.size() != 2) return state->find(name);
  const pickled* const found = state->items[0]->find(name);
  return found != nullptr ? found : state->items[1]->find(name);
}

const pickled& pickled::attribute(std::string_view name) const {
  const pickled* const found = find_attribute(state, name);
  if (found == nullptr) refuse("damaged: expected an object with the attribute {}", name);
  return *found;
}

std::string pickled::global_name() const {
  // No real name is longer, and a long one that is used often would cost the product of the two.
  constexpr std::size_t longest = 200;
  const pickled& global = is == kind::call ? *callee : *this;
  if (global.is != kind::global) return {};
  return formatted("{}.{}", global.items[0]->text.substr(0, longest), global.items[1]->text.substr(0, longest));
}

pickle::pickle(cursor& in) : root_(machine(in, values_).run()) {}

}  // namespace kernelscope::io
