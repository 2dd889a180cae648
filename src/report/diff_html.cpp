#include "kernelscope/scalar.hpp"
#include "report/diff_json.hpp"
#include "report/diff_page.hpp"

namespace kernelscope {
namespace report {
namespace {

/// A heat map is some 200 KB of the page, and a replay may find hundreds of faults.
constexpr std::size_t most_heat_maps = 10;

/// Where the page takes the report's JSON.
constexpr std::string_view data_element = R"(id="report">)", no_data = "null";

/// Values travel as one string with spaces between them, as JSON has no NaN and no infinity.
std::string value_list(const std::vector<double>& values, dtype type) {
  std::string text;
  for (const double value : values) {
    const scalar stored{type, encode(type, value)};
    // A sum over ranks is finer than its dtype.
    text.append(text.empty() ? "" : " ").append(stored == value ? to_string(stored) : formatted("{:.7g}", value));
  }
  return text;
}

json_object map_object(const heat_map& map, const diff_tensor& tensor) {
  std::string errors;
  for (const float error : map.error) errors += formatted("{}{:.2g}", errors.empty() ? "" : " ", error);
  return json_object()
      .add("rows", map.rows)
      .add("columns", map.columns)
      .add("element", map.element)
      .add("reference", value_list(map.reference, tensor.reference_type))
      .add("run", value_list(map.run, tensor.run_type))
      .add("error", errors);
}

/// Inside a script element, "</script" and "<!--" are markup even within a JSON string.
std::string safe_in_script(const std::string& json) {
  std::string safe;
  for (const char letter : json) {
    if (letter == '<') {
      safe += "\\u003c";
    } else {
      safe += letter;
    }
  }
  return safe;
}

}  // namespace
}  // namespace report

std::string to_html(const diff_report& report) {
  std::vector<report::json_object> maps;
  for (const diff_fault& fault : report.faults) {
    if (maps.size() == report::most_heat_maps) break;
    maps.push_back(report::map_object(fault.map, report.tensors[fault.position]));
  }
  const std::string data = report::safe_in_script(report::diff_object(report).add("maps", maps).text());
  std::string page = report::diff_page;
  return page.replace(page.find(report::data_element) + report::data_element.size(), report::no_data.size(), data);
}

}  // namespace kernelscope
