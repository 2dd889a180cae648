#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/format.hpp"
#include "io/json.hpp"

namespace kernelscope::report {

/// A value that is JSON already.
struct json_text {
  std::string text;
};

/// Builds one object of strict JSON, with its keys in the order given. An empty optional, NaN and infinity are null.
class json_object {
 public:
  /// Takes booleans, numbers, strings and objects, and optionals and vectors of those.
  template <class Value>
  json_object& add(std::string_view key, const Value& value) {
    members_.append(members_.empty() ? "" : ", ").append(io::json_string(key)).append(": ");
    append(value);
    return *this;
  }

  std::string text() const { return formatted("{{{}}}", members_); }

 private:
  template <class Value>
  void append(const Value& value) {
    if constexpr (std::is_same_v<Value, json_object>) {
      members_.append("{").append(value.members_).append("}");
    } else if constexpr (std::is_same_v<Value, json_text>) {
      members_ += value.text;
    } else if constexpr (std::is_convertible_v<Value, std::string_view>) {
      members_ += io::json_string(value);
    } else if constexpr (std::is_floating_point_v<Value>) {
      members_ += std::isfinite(value) ? formatted("{}", value) : "null";
    } else if constexpr (std::is_integral_v<Value>) {
      members_ += formatted("{}", value);
    } else if constexpr (requires { value.has_value(); }) {
      value ? append(*value) : append(json_text{"null"});
    } else {
      const std::size_t start = members_.append("[").size();
      for (const auto& item : value) {
        if (members_.size() > start) members_ += ", ";
        append(item);
      }
      members_ += "]";
    }
  }

  std::string members_;
};

}  // namespace kernelscope::report
