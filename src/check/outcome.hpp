#pragma once

#include <exception>
#include <optional>
#include <string>
#include <utility>

#include "core/format.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::checking {

/// How one case ended. It is thrown to end the case early.
struct outcome : std::exception {
  enum class state : std::uint8_t { passed, failed, unsupported, skipped, not_reached };

  explicit outcome(state ended = state::passed, std::string why = {}) : is(ended), reason(std::move(why)) {}

  state is;
  /// Of a pass, something worth a note.
  std::string reason;
  /// As in `kernel_failure`.
  std::string fault;
  std::optional<explanation> how;
  /// How many times a failure exceeds its limit, where there is one.
  std::optional<double> excess;
  /// Of a pass, as in `kernel_check`. It is measured only in plain cases that ask for it.
  double sensitivity = 0;
};

inline outcome failure(std::string fault, std::string sentence) {
  outcome result(outcome::state::failed, std::move(sentence));
  result.fault = std::move(fault);
  return result;
}

template <class... Values>
[[noreturn]] void skip_case(fmt::format_string<const Values&...> why, const Values&... values) {
  throw outcome(outcome::state::skipped, formatted<Values...>(why, values...));
}

}  // namespace kernelscope::checking
