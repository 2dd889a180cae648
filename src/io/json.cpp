#include "io/json.hpp"

#include <charconv>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "io/limits.hpp"
#include "io/refusal.hpp"

namespace kernelscope::io {
namespace {

using kind = json_value::kind;

/// The interface that `nlohmann::json::sax_parse` calls.
class path_tracker {
 public:
  explicit path_tracker(const std::function<void(json_path, const json_value&)>& visit) : visit_(visit) {}

  bool null() { return report({kind::other, "null"}); }
  bool boolean(bool value) { return report({kind::other, value ? "true" : "false"}); }
  bool number_integer(std::int64_t value) { return report({kind::other, std::to_string(value)}); }
  bool number_unsigned(std::uint64_t value) {
    char digits[std::numeric_limits<std::uint64_t>::digits10 + 1];
    return report({kind::count, {digits, std::to_chars(digits, std::end(digits), value).ptr}, value});
  }
  bool number_float(double, const std::string& text) { return report({kind::other, text}); }
  bool string(const std::string& text) { return report({kind::string, text}); }
  bool binary(const nlohmann::json::binary_t&) { return false; }
  bool start_object(std::size_t) { return enter(kind::object); }
  bool start_array(std::size_t) { return enter(kind::array); }
  bool end_object() { return leave(); }
  bool end_array() { return leave(); }
  bool key(const std::string& name) {
    path_.back() = name;
    return true;
  }
  bool parse_error(std::size_t position, const std::string& token, const std::exception&) {
    refuse("invalid JSON at byte {}, near {}", position, quoted_excerpt(token));
  }

 private:
  bool report(const json_value& value) {
    visit_(path_, value);
    return true;
  }
  bool enter(kind container) {
    if (path_.size() == limits::nesting) refuse("JSON nested deeper than the limit of {} levels", limits::nesting);
    report({container});
    path_.emplace_back();
    return true;
  }
  bool leave() {
    path_.pop_back();
    return true;
  }

  const std::function<void(json_path, const json_value&)>& visit_;
  std::vector<std::string> path_;
};

}  // namespace

void visit_json(std::string_view text, const std::function<void(json_path, const json_value&)>& visit) {
  if (text.size() > limits::json_bytes) {
    refuse("{} bytes of JSON are too large: the limit is {}", text.size(), limits::json_bytes);
  }
  path_tracker tracker(visit);
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &tracker);
}

std::vector<std::string> parse_json_strings(std::string_view text) {
  std::vector<std::string> strings;
  visit_json(text, [&](json_path path, const json_value& value) {
    if (value.is != (path.empty() ? kind::array : kind::string)) refuse("expected a JSON list of strings");
    if (!path.empty()) strings.emplace_back(value.text);
  });
  return strings;
}

std::string json_string(std::string_view text) {
  const auto plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::all_of(text.begin(), text.end(), plain)) return formatted("\"{}\"", text);
  try {
    return nlohmann::json(std::string(text)).dump();
  } catch (const nlohmann::json::type_error&) {
    return nlohmann::json(printable(text)).dump();
  }
}

std::string json_strings(const std::vector<std::string>& texts) {
  std::string list = "[";
  for (const std::string& text : texts) list.append(list.size() == 1 ? "" : ",").append(json_string(text));
  return list + "]";
}

}  // namespace kernelscope::io
