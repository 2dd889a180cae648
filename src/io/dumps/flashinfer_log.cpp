#include "io/dumps/flashinfer_log.hpp"

#include <optional>

#include "io/formats/text/encoding.hpp"
#include "io/json.hpp"
#include "io/path.hpp"
#include "io/refusal.hpp"

namespace kernelscope::io {
namespace {

std::optional<flashinfer_record> parse_record(std::string_view line) {
  flashinfer_record record;
  try {
    visit_json(line, [&](json_path path, const json_value& value) {
      if (path.size() != 1) return;
      if (path[0] == "dump_dir") record.call = file_name(value.text);
      if (path[0] == "function_signature") record.signature = value.text;
    });
  } catch (const refusal&) {
    return std::nullopt;
  }
  return record;
}

/// Removes a parameter, with its annotation, its default and its comma.
void skip_parameter(std::string_view& rest) {
  int depth = 0;
  while (!rest.empty()) {
    const char letter = rest.front();
    rest.remove_prefix(1);
    if (letter == ',' && depth == 0) return;
    if (letter == '\'' || letter == '"') rest.remove_prefix(std::min(rest.find(letter), rest.size() - 1) + 1);
    if (std::string_view("([{").find(letter) != std::string_view::npos) ++depth;
    if (std::string_view(")]}").find(letter) != std::string_view::npos) --depth;
    if (depth < 0) rest = {};
  }
}

}  // namespace

std::vector<flashinfer_record> parse_flashinfer_log(std::string_view lines) {
  std::vector<flashinfer_record> records;
  while (!lines.empty()) {
    if (std::optional<flashinfer_record> record = parse_record(take_line(lines))) records.push_back(std::move(*record));
  }
  return records;
}

std::vector<std::string> positional_parameters(std::string_view signature) {
  std::vector<std::string> names;
  if (!signature.starts_with('(')) return names;
  for (std::string_view rest = signature.substr(1); !rest.empty(); skip_parameter(rest)) {
    if (rest.starts_with(' ')) rest.remove_prefix(1);
    const std::string_view name = rest.substr(0, rest.find_first_of(":=,)"));
    if (name.empty() || name.starts_with('*')) break;
    if (name != "/") names.emplace_back(name);
  }
  return names;
}

}  // namespace kernelscope::io
