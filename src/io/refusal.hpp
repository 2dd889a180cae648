#pragma once

#include <string>
#include <string_view>

#include "core/format.hpp"
#include "core/text.hpp"

// A parser says only what is wrong. The callers around it add where, so that a message reads
// "load: model.npz: member x.npy: truncated: ...".

namespace kernelscope::io {

class refusal : public error {
 public:
  explicit refusal(const std::string& cause) : error("load", cause) {}
  std::string cause() const { return what() + std::string_view("load: ").size(); }
};

/// The file is not known to be damaged, but gives no tensors. A folder goes on without it, and says so.
class no_tensors : public refusal {
 public:
  using refusal::refusal;
};

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<const Arguments&...> cause, const Arguments&... arguments) {
  throw refusal(formatted<Arguments...>(cause, arguments...));
}

/// A file's own text for a message: in quotes, safe for a terminal, and cut if it is long.
inline std::string quoted_excerpt(std::string_view text) {
  constexpr std::size_t longest = 120;
  return '"' + printable(text.substr(0, longest)) + (text.size() > longest ? "...\"" : "\"");
}

/// Calls `step`, and puts `place` before the cause of a refusal.
template <class Step>
decltype(auto) within(std::string_view place, Step&& step) {
  try {
    return step();
  } catch (const refusal& inner) {
    refuse("{}: {}", printable(place), inner.cause());
  }
}

/// The same for a part that the file names, such as a tensor.
template <class Step>
decltype(auto) within(std::string_view kind, std::string_view name, Step&& step) {
  try {
    return step();
  } catch (const refusal& inner) {
    if (name.empty()) throw;
    refuse("{} {}: {}", kind, quoted_excerpt(name), inner.cause());
  }
}

}  // namespace kernelscope::io
