#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// JSON for file headers, with no tree in memory: a header may be 100 MB.

namespace kernelscope::io {

struct json_value {
  enum class kind { object, array, string, count, other };
  kind is = kind::other;
  /// Of a string; for a number, a boolean or null, how JSON writes it.
  std::string_view text;
  /// Of a `count`: a whole number from 0 to 2^64 - 1.
  std::uint64_t number = 0;
};

/// The keys that lead to a value. An array adds an empty key.
using json_path = std::span<const std::string>;

/// Calls `visit` for each value in order, and for a container before its members. Refuses invalid JSON.
void visit_json(std::string_view text, const std::function<void(json_path, const json_value&)>& visit);

/// Refuses anything but a list of strings.
std::vector<std::string> parse_json_strings(std::string_view text);

/// In quotes and escaped. Text that is not UTF-8 is spelt as on a terminal, so that two such names stay apart.
std::string json_string(std::string_view text);

std::string json_strings(const std::vector<std::string>& texts);

}  // namespace kernelscope::io
