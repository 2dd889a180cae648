#include "io/formats/polygraphy.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "io/derived_source.hpp"
#include "io/formats/npy.hpp"
#include "io/formats/readers.hpp"
#include "io/formats/records.hpp"
#include "io/json.hpp"
#include "io/limits.hpp"
#include "io/omissions.hpp"
#include "io/order.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::io {
namespace {

constexpr char runner_key[] = "runner";
constexpr std::string_view json_blanks = " \t\r\n";

/// Whether a string that follows this text is a tensor: a file of `np.save` or `torch.save`, in base64.
bool ends_with_payload_key(std::string_view before) {
  const auto trimmed = [](std::string_view text) { return text.substr(0, text.find_last_not_of(json_blanks) + 1); };
  before = trimmed(before);
  if (!before.ends_with(':')) return false;
  before = trimmed(before.substr(0, before.size() - 1));
  return before.ends_with("\"array\"") || before.ends_with("\"tensor\"");
}

/// The JSON with each payload replaced by its number. Payloads may be gigabytes, which no parser should copy.
struct json_outline {
  std::string text;
  std::vector<source_ptr> payloads;
};

/// Of the string that starts after `open`.
std::size_t closing_quote(std::string_view json, std::size_t open) {
  for (std::size_t at = json.find('"', open + 1); at != std::string_view::npos; at = json.find('"', at + 1)) {
    const std::size_t backslashes = at - 1 - json.find_last_not_of('\\', at - 1);
    if (backslashes % 2 == 0) return at;
  }
  refuse("truncated: a string goes on past the end");
}

json_outline take_out_payloads(const source_ptr& file) {
  const held_bytes held = file->hold();
  const std::string_view json = held.bytes;
  json_outline outline;
  std::size_t copied = 0;
  const auto copy_up_to = [&](std::size_t end) {
    if (outline.text.size() + (end - copied) > limits::json_bytes) {
      refuse("too large: the JSON around its tensors is limited to {} bytes", limits::json_bytes);
    }
    outline.text += json.substr(copied, end - copied);
  };
  for (std::size_t open = json.find('"'); open != std::string_view::npos;) {
    const std::size_t close = closing_quote(json, open);
    if (ends_with_payload_key(json.substr(0, open))) {
      copy_up_to(open + 1);
      outline.text += std::to_string(outline.payloads.size());
      outline.payloads.push_back(slice(file, open + 1, close - open - 1));
      copied = close;
    }
    open = json.find('"', close + 1);
  }
  copy_up_to(json.size());
  return outline;
}

constexpr std::array<std::int8_t, 256> base64_values = [] {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<std::int8_t, 256> values{};
  values.fill(-1);
  for (std::size_t value = 0; value < digits.size(); ++value) values[digits[value]] = static_cast<std::int8_t>(value);
  return values;
}();

void decode_base64(std::string_view text, char* out, std::uint64_t count) {
  unsigned pending = 0, pending_bits = 0;
  for (const char* digit = text.data(); count > 0; ++digit) {
    const std::int8_t value = base64_values[static_cast<unsigned char>(*digit)];
    if (value < 0) refuse("damaged: its values are not in base64");
    pending = pending << 6 | static_cast<unsigned>(value);
    pending_bits += 6;
    if (pending_bits < 8) continue;
    pending_bits -= 8;
    *out++ = static_cast<char>(pending >> pending_bits);
    --count;
  }
}

source_ptr from_base64(const source_ptr& text) {
  const std::uint64_t digits = text->hold().bytes.find_last_not_of('=') + 1;
  return std::make_shared<derived_source>(text->path(), digits * 3 / 4, [text](char* out, std::uint64_t count) {
    decode_base64(text->hold().bytes, out, count);
  });
}

/// Old versions used `np.savez`, whose reader also takes PyTorch's archives.
tensor_set read_payload(const source_ptr& payload, const load_options& options) {
  constexpr std::uint64_t magic_bytes = 8;
  if (is_npy(payload->head(magic_bytes).bytes)) return read_npy_array(payload, options);
  // Each member would decode the archive again.
  const held_bytes decoded = payload->hold();
  return read_npz(payload, options);
}

/// "trt-runner-N0-01/01/26-12:00:00" without the time at which it was made.
std::string short_runner_name(std::string_view name) {
  const std::size_t mark = name.rfind("-N", name.find('/'));
  if (mark == std::string_view::npos) return std::string(name);
  const std::size_t digits = leading_digits(name.substr(mark + 2));
  return std::string(digits > 0 && name.substr(mark + 2 + digits).starts_with('-') ? name.substr(0, mark + 2 + digits)
                                                                                   : name);
}

/// Results are {"lst": [[runner, [{"outputs": {name: {"values": {"array": ...}}}}, ...]], ...]}. Inputs are one
/// {name: {"array": ...}} or a list of them.
class results_reader {
 public:
  results_reader(const source_ptr& file, const load_options& options)
      : outline_(take_out_payloads(file)), options_(options), set_{.path = file->path(), .format = "polygraphy"} {}

  tensor_set read() {
    visit_json(outline_.text, [&](json_path path, const json_value& value) { visit(path, value); });
    left_out_.report(set_, "tensor");
    for (stored_tensor& tensor : set_.tensors) {
      // A folder has one iteration in each file, and numbers them itself.
      if (!has_steps_) tensor.attributes.erase(trace_key::step);
      if (runners_.size() > 1) tensor.name = tensor.attributes[runner_key] + '/' + tensor.name;
    }
    number_repeated_names(set_);
    set_.ordered = true;
    if (!has_steps_) keep_stored_order(set_);
    return std::move(set_);
  }

 private:
  void visit(json_path path, const json_value& value) {
    if (path.empty()) {
      is_list_ = value.is == json_value::kind::array;
      return;
    }
    if (path.size() == 1 && value.is == json_value::kind::array) is_results_ = path[0] == "lst";
    if (is_results_ && path.size() == 3 && value.is == json_value::kind::string) start_runner(value.text);
    const bool starts_iteration = is_results_ ? path.size() == 4 : is_list_ && path.size() == 1;
    if (starts_iteration && ++step_ > 0) has_steps_ = true;
    if (value.is == json_value::kind::string && (path.back() == "array" || path.back() == "tensor"))
      add(name_of(path), value.text);
  }

  void start_runner(std::string_view name) {
    runner_ = short_runner_name(name.substr(0, limits::name_bytes));
    if (runners_.contains(runner_)) runner_ += formatted("#{}", runners_.size() + 1);
    runners_.insert(runner_);
    step_ = -1;
  }

  static std::string name_of(json_path path) {
    const auto outputs = std::ranges::find(path, "outputs");
    if (path.end() - outputs > 3 && outputs[2] == "values") return outputs[1];
    std::string name;
    for (const std::string& key : path.first(path.size() - 1))
      name.append(name.empty() || key.empty() ? "" : ".").append(key);
    return name;
  }

  void add(const std::string& name, std::string_view number) {
    if (name.size() > limits::name_bytes) refuse("a name is longer than the limit of {} bytes", limits::name_bytes);
    within("tensor", name, [&] {
      const std::optional<std::int64_t> index = whole_number(number);
      if (!index || *index >= std::ssize(outline_.payloads)) refuse("damaged: its values are not where they belong");
      try {
        tensor_set content = read_payload(from_base64(outline_.payloads[*index]), options_);
        if (content.tensors.size() != 1) refuse("damaged: it holds {}", counted(std::ssize(content.tensors), "tensor"));
        stored_tensor& tensor = set_.tensors.emplace_back(std::move(content.tensors[0]));
        tensor.name = name;
        tensor.attributes[trace_key::step] = std::to_string(step_);
        if (!runners_.empty()) tensor.attributes[runner_key] = runner_;
        set_.warnings.insert(set_.warnings.end(), content.warnings.begin(), content.warnings.end());
      } catch (const no_tensors& unreadable) {
        left_out_.add(name, unreadable.cause());
      }
    });
  }

  const json_outline outline_;
  const load_options& options_;
  tensor_set set_;
  omissions left_out_;
  bool is_list_ = false, is_results_ = false, has_steps_ = false;
  std::int64_t step_ = -1;
  std::string runner_;
  std::set<std::string> runners_;
};

std::set<std::string> runners_of(const tensor_set& set) {
  std::set<std::string> runners;
  for (const stored_tensor& tensor : set.tensors) {
    if (const auto found = tensor.attributes.find(runner_key); found != tensor.attributes.end())
      runners.insert(found->second);
  }
  return runners;
}

std::string runner_list(const std::set<std::string>& runners) {
  std::string list;
  for (const std::string& runner : runners) list.append(list.empty() ? "" : ", ").append(quoted_excerpt(runner));
  return list;
}

}  // namespace

bool is_polygraphy(std::string_view bytes) {
  // Only a few keys and names come before the first tensor, or after the last.
  constexpr std::size_t near = 1 << 13;
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (bytes.starts_with(byte_order_mark)) bytes.remove_prefix(byte_order_mark.size());
  if (!bytes.starts_with('{') && !bytes.starts_with('[')) return false;
  const std::string_view start = bytes.substr(0, near), end = bytes.substr(bytes.size() - start.size());
  // How npy and zip files start in base64.
  for (const std::string_view magic : {"\"k05VTVBZ", "\"UEsDB"}) {
    const std::size_t at = start.find(magic);
    if (at != std::string_view::npos && ends_with_payload_key(start.substr(0, at))) return true;
  }
  return start.find("\"lst\"") != std::string_view::npos && end.find("RunResults\"") != std::string_view::npos;
}

tensor_set read_polygraphy(const source_ptr& file, const load_options& options) {
  return results_reader(file, options).read();
}

bool has_runners(const tensor_set& set) { return !runners_of(set).empty(); }

void choose_runner(tensor_set& set, std::string_view prefix) {
  const std::set<std::string> all = runners_of(set);
  std::set<std::string> chosen = all;
  const bool is_whole_name = all.contains(std::string(prefix));
  std::erase_if(chosen,
                [&](const std::string& name) { return is_whole_name ? name != prefix : !name.starts_with(prefix); });
  if (chosen.size() != 1) {
    refuse("{} is the start of {} of its runners, which are {}", quoted_excerpt(prefix),
           chosen.empty() ? "none" : "more than one", runner_list(all));
  }
  const std::string& runner = *chosen.begin();
  std::erase_if(set.tensors, [&](stored_tensor& tensor) {
    const auto found = tensor.attributes.find(runner_key);
    return found != tensor.attributes.end() && found->second != runner;
  });
  for (stored_tensor& tensor : set.tensors) {
    if (const std::size_t at = tensor.name.find(runner + '/'); at != std::string::npos)
      tensor.name.erase(at, runner.size() + 1);
  }
}

void warn_of_runners(tensor_set& set) {
  const std::set<std::string> runners = runners_of(set);
  if (runners.size() < 2) return;
  set.warnings.push_back(formatted("{0}: it holds the runners {1}; to take one as a run, name it as in {0}:{2}",
                                   printable(set.path), runner_list(runners), printable(*runners.begin())));
}

}  // namespace kernelscope::io
