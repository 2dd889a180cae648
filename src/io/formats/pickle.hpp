#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "io/cursor.hpp"

namespace kernelscope::io {

/// What a pickle asks Python to build, as a description. Nothing is imported, called or constructed. The values form a
/// graph that may have cycles, and their text lies in the pickle's bytes.
struct pickled {
  enum class kind : std::uint8_t {
    none,
    other,    ///< A float, or an integer past 64 bits.
    integer,  ///< Or a bool.
    string,   ///< UTF-8.
    bytes,
    sequence,  ///< A tuple, list or set.
    dict,
    global,      ///< `items` holds the module and the name.
    call,        ///< `callee(*arguments)`, then given `state` and `items`.
    persistent,  ///< A reference to something outside the pickle, which `arguments` describes.
  };

  kind is = kind::none;
  /// Whether `items` holds keys and values in turn.
  bool keyed = false;
  std::int64_t number = 0;
  std::string_view text;
  std::vector<const pickled*> items;
  const pickled* callee = nullptr;
  const pickled* arguments = nullptr;
  const pickled* state = nullptr;

  /// These refuse a value of another kind.
  const pickled& at(std::size_t position) const;
  std::int64_t as_integer() const;
  std::string_view as_string() const;

  /// Of a dict with string keys; null if absent.
  const pickled* find(std::string_view key) const;
  /// Of an object. Refuses one that lacks it.
  const pickled& attribute(std::string_view name) const;
  /// "module.name" of a global, or of the global that a call calls; otherwise empty.
  std::string global_name() const;
};

/// In an object's state, which is a dict, or one of its attributes and one of its slots. Null if either is absent.
const pickled* find_attribute(const pickled* state, std::string_view name);

class pickle {
 public:
  /// Reads up to the STOP opcode. Takes protocols 1 to 5.
  explicit pickle(cursor& in);
  pickle(const pickle&) = delete;
  pickle& operator=(const pickle&) = delete;

  const pickled& root() const { return *root_; }
  const std::deque<pickled>& values() const { return values_; }

 private:
  std::deque<pickled> values_;
  const pickled* root_;
};

}  // namespace kernelscope::io
