// Lets the Python tests see exactly what `load` gives, and call `save`.
//
//   io_probe PATH [--dtype NAME] [--length N]... [--save OUT]
//
// Prints one JSON object. Each tensor has the codes of its elements in row-major order, or of its last few.

#include <algorithm>
#include <cstdio>

#include "core/format.hpp"
#include "core/layout.hpp"
#include "io/json.hpp"
#include "kernelscope/load.hpp"
#include "kernelscope/save.hpp"

namespace {

using namespace kernelscope;

constexpr std::int64_t most_codes = 1 << 16;

std::string to_json(const std::map<std::string, std::string>& attributes) {
  std::string text;
  for (const auto& [key, value] : attributes) {
    text += formatted("{}{}:{}", text.empty() ? "" : ",", io::json_string(key), io::json_string(value));
  }
  return "{" + text + "}";
}

std::string to_json(const stored_tensor& stored, const tensor_view& view) {
  if (view.shape() != stored.shape || view.type() != stored.type) fail("probe", "the view is not as described");
  const layout values = collapse(view);
  std::string codes;
  for (std::int64_t index = std::max<std::int64_t>(view.size() - most_codes, 0); index < view.size(); ++index) {
    codes += formatted("{}{}", codes.empty() ? "" : ",", values.code_at(index));
  }
  return formatted(R"({{"name":{},"dtype":"{}","shape":{},"rank":{},"attributes":{},"codes":[{}]}})",
                   io::json_string(stored.name), info(stored.type).name, to_string(stored.shape),
                   stored.rank ? std::to_string(*stored.rank) : "null", to_json(stored.attributes), codes);
}

void run(const std::vector<std::string>& arguments) {
  load_options options;
  std::string out;
  for (std::size_t index = 1; index + 1 < arguments.size(); index += 2) {
    const std::string &flag = arguments[index], &value = arguments[index + 1];
    if (flag == "--dtype") options.type = parse_dtype(value);
    if (flag == "--length") (options.shape ? *options.shape : options.shape.emplace()).push_back(std::stoll(value));
    if (flag == "--save") out = value;
  }
  const tensor_set set = load(arguments.at(0), options);

  // All stay loaded at once, as a careless caller would keep them.
  std::vector<std::shared_ptr<const void>> owners;
  std::vector<named_view> views;
  std::string tensors;
  for (const stored_tensor& stored : set.tensors) {
    const loaded_tensor loaded = stored.read();
    tensors.append(tensors.empty() ? "" : ",").append(to_json(stored, loaded.view));
    owners.push_back(loaded.owner);
    views.push_back({stored.name, loaded.view});
  }
  if (out.ends_with(".npy")) save(out, views.at(0).view);
  if (out.ends_with(".safetensors")) save(out, views);
  std::puts(formatted(R"({{"format":"{}","ordered":{},"attributes":{},"warnings":{},"tensors":[{}]}})", set.format,
                      set.ordered, to_json(set.attributes), io::json_strings(set.warnings), tensors)
                .c_str());
}

}  // namespace

int main(int count, char** arguments) {
  try {
    run({arguments + 1, arguments + count});
  } catch (const error& refused) {
    std::fprintf(stderr, "%s\n", refused.what());
    return 2;
  }
}
