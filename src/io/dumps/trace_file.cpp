#include "io/dumps/trace_file.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/name_table.hpp"
#include "core/text.hpp"
#include "io/dumps/trace_folder.hpp"
#include "io/json.hpp"
#include "io/refusal.hpp"
#include "io/stored_array.hpp"

namespace kernelscope::io {
namespace {

using kind = json_value::kind;

/// The `read` of a tensor that has only a summary. `stored_summary` finds the summary by this type.
struct summary_only {
  std::string name;
  std::function<loaded_tensor()> read_fields;

  loaded_tensor operator()() const {
    refuse("watch mode recorded only a summary of {}, not its values", quoted_excerpt(name));
  }
};

void check_version(const tensor_set& file) {
  const auto version = file.attributes.find(trace_metadata::format);
  if (version == file.attributes.end() || version->second == trace_format_version) return;
  refuse("trace format {}; this kernelscope reads format {}, so a newer one is needed", quoted_excerpt(version->second),
         trace_format_version);
}

/// Lists stay JSON. Anything nested deeper belongs to a later release, and is passed over.
void read_attributes(std::string_view json, tensor_set& file) {
  name_map<stored_tensor*> by_name;
  for (stored_tensor& tensor : file.tensors) by_name[tensor.name] = &tensor;
  stored_tensor* tensor = nullptr;
  std::string* list = nullptr;
  visit_json(json, [&](json_path path, const json_value& value) {
    if (path.size() < 2 && value.is != kind::object) refuse("expected a JSON object of objects");
    if (path.size() == 1) {
      const auto* const found = by_name.find(path[0]);
      if (found == nullptr) refuse("it describes {}, which the file lacks", quoted_excerpt(path[0]));
      tensor = *found;
    }
    if (path.size() < 2 || path.size() > 3) return;
    const std::string text = value.is == kind::count ? std::to_string(value.number) : std::string(value.text);
    if (path.size() == 2) {
      list = value.is == kind::array ? &(tensor->attributes[path[1]] = "[]") : nullptr;
      if (list == nullptr && value.is != kind::object) tensor->attributes[path[1]] = text;
    } else if (list != nullptr && value.is != kind::object && value.is != kind::array) {
      list->insert(list->size() - 1,
                   (*list == "[]" ? "" : ", ") + (value.is == kind::string ? json_string(text) : text));
    }
  });
}

std::string take(stored_tensor& tensor, const char* key) {
  auto attribute = tensor.attributes.extract(key);
  if (!attribute) refuse("it has no {}", key);
  return std::move(attribute.mapped());
}

dtype dtype_named(const std::string& name) {
  for (const dtype type : all_dtypes) {
    if (name == info(type).name) return type;
  }
  refuse("unknown dtype {}", quoted_excerpt(name));
}

dims parse_shape(const std::string& json) {
  dims shape;
  visit_json(json, [&](json_path path, const json_value& value) {
    if (value.is != (path.empty() ? kind::array : kind::count)) refuse("its shape is not a list of whole numbers");
    if (!path.empty()) append_axis(shape, value.number);
  });
  checked_count(shape);
  return shape;
}

void replace_stand_in(stored_tensor& tensor, const std::string& holds) {
  const dtype type = dtype_named(take(tensor, trace_key::dtype));
  const dims shape = parse_shape(take(tensor, trace_key::shape));
  if (holds == holds_summary) {
    constexpr std::int64_t fields = sizeof(summary_fields) / sizeof(double);
    if (tensor.type != dtype::f64 || tensor.shape.size() != 1 || tensor.shape[0] < fields) {
      refuse("a summary is {} or more values of F64", fields);
    }
    tensor.read = summary_only{tensor.name, std::move(tensor.read)};
  } else if (holds == holds_packed) {
    const std::uint64_t bytes = packed_bytes(shape, {type});
    if (tensor.type != dtype::u8 || tensor.shape != dims{bytes}) {
      refuse("{} of {} is packed as {} values of U8", to_string(shape), info(type).name, bytes);
    }
    tensor.read = [read = std::move(tensor.read), type, shape] {
      loaded_tensor packed = read();
      packed.view = tensor_view(packed.view.data(), type, shape).on(device::host());
      return packed;
    };
    tensor.attributes.erase(trace_key::holds);
  } else {
    refuse("it holds {}, which only a newer kernelscope reads", quoted_excerpt(holds));
  }
  tensor.type = type;
  tensor.shape = shape;
}

tensor_view with_names(tensor_view view, const std::vector<std::string>& names) {
  for (int axis = 0; axis < view.rank(); ++axis) view = view.named(axis, names[axis]);
  return view;
}

void name_axes(stored_tensor& tensor, const std::string& json) {
  std::vector<std::string> names = parse_json_strings(json);
  if (std::ssize(names) != tensor.shape.size()) refuse("its axes do not fit shape {}", to_string(tensor.shape));
  if (tensor.read.target<summary_only>() != nullptr) return;
  // Escaping can make a name longer than a view holds. It then stays an attribute only.
  for (auto name = names.begin(); name != names.end(); ++name) {
    const bool fits = name->size() <= tensor_view::max_axis_name && name->find('\0') == std::string::npos;
    if (!fits || std::find(names.begin(), name, *name) != name) name->clear();
  }
  tensor.read = [read = std::move(tensor.read), names = std::move(names)] {
    loaded_tensor loaded = read();
    loaded.view = with_names(loaded.view, names);
    return loaded;
  };
}

void check_count(const stored_tensor& tensor, const char* key, std::int64_t most) {
  const auto attribute = tensor.attributes.find(key);
  if (attribute == tensor.attributes.end()) return;
  const std::string& text = attribute->second;
  if (const auto count = whole_number(text); !count || *count > most) {
    refuse("its {} is {}; expected a whole number up to {}", key, quoted_excerpt(text), most);
  }
}

void apply_attributes(stored_tensor& tensor) {
  const auto& attributes = tensor.attributes;
  if (const auto holds = attributes.find(trace_key::holds); holds != attributes.end()) {
    replace_stand_in(tensor, std::string(holds->second));
  }
  if (const auto axes = attributes.find(trace_key::axes); axes != attributes.end()) name_axes(tensor, axes->second);
  check_count(tensor, trace_key::step, INT64_MAX);
  check_count(tensor, trace_key::parts, INT32_MAX);
  check_count(tensor, trace_key::valid_rows, tensor.shape.empty() ? 1 : tensor.shape[0]);
}

}  // namespace

void describe_traced_tensors(tensor_set& file) {
  check_version(file);
  const auto json = file.attributes.extract(trace_metadata::tensors);
  if (!json) return;
  within(trace_metadata::tensors, [&] { read_attributes(json.mapped(), file); });
  for (stored_tensor& tensor : file.tensors) within("tensor", tensor.name, [&] { apply_attributes(tensor); });
}

std::optional<summary> stored_summary(const stored_tensor& tensor) {
  const auto* stand_in = tensor.read.target<summary_only>();
  if (stand_in == nullptr) return std::nullopt;
  summary_fields fields{};
  std::memcpy(&fields, stand_in->read_fields().view.data(), sizeof fields);
  const auto whole = [&](double count, double most) {
    if (!(count >= 0 && count <= most)) refuse("the summary of {} is damaged", quoted_excerpt(tensor.name));
    return static_cast<std::int64_t>(count);
  };

  summary result{.type = tensor.type, .shape = tensor.shape};
  result.count = whole(fields.count, static_cast<double>(checked_count(tensor.shape)));
  result.nan_count = whole(fields.nans, fields.count);
  result.inf_count = whole(fields.infinities, fields.count - fields.nans);
  result.zero_count = whole(fields.zeros, fields.count);
  result.finite_count = result.count - result.nan_count - result.inf_count;
  const dtype extreme_type = result.finite_count > 0 ? tensor.type : dtype::f64;
  result.min = {extreme_type, encode(extreme_type, fields.min)};
  result.max = {extreme_type, encode(extreme_type, fields.max)};
  result.sum = fields.sum;
  result.sum_of_squares = fields.sum_of_squares;
  const double finite = result.finite_count > 0 ? static_cast<double>(result.finite_count) : std::nan("");
  result.mean = fields.sum / finite;
  const double variance = fields.sum_of_squares / finite - result.mean * result.mean;
  result.stddev = variance < 0 || fields.min == fields.max ? 0 : std::sqrt(variance);
  return result;
}

}  // namespace kernelscope::io
