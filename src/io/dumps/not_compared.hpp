#pragma once

#include <initializer_list>
#include <string_view>

namespace kernelscope::io {

/// The attribute of a dumped tensor that does not hold what its name and place say. It gives the reason. `diff` leaves
/// such a tensor out, with a note, unless a map pairs it.
inline constexpr char not_compared_key[] = "not_compared";

inline constexpr char holds_leftovers[] =
    "by its name this argument is an output or a workspace, which holds leftovers when it is dumped";

/// Whether a name in snake case has one of the words.
inline bool has_any_word(std::string_view name, std::initializer_list<std::string_view> words) {
  while (true) {
    const std::size_t end = name.find('_');
    for (const std::string_view word : words) {
      if (name.substr(0, end) == word) return true;
    }
    if (end == std::string_view::npos) return false;
    name.remove_prefix(end + 1);
  }
}

// Dumps do not say which arguments a call only writes, so these go by the names that kernel libraries give them. To
// take an input for one costs little, since its error shows in the call's result.

inline bool names_an_output(std::string_view parameter) { return has_any_word(parameter, {"out", "output", "lse"}); }

inline bool names_a_workspace(std::string_view parameter) {
  return has_any_word(parameter, {"workspace", "buffer", "buf", "scratch", "scratchpad", "counters", "semaphores"});
}

}  // namespace kernelscope::io
