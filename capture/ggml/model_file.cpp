#include "model_file.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <fstream>

#include "core/format.hpp"
#include "core/text.hpp"
#include "kernelscope/load.hpp"

namespace kernelscope::ggml {
namespace {

constexpr std::int32_t whisper_magic = 0x67676d6c;
constexpr int whisper_settings = 11;
/// The length of a name in ggml. Anything longer is not a weight.
constexpr std::int32_t longest_name = sizeof(tensor::name);
/// Trained weights differ within this many bytes.
constexpr std::size_t fingerprint_bytes = 256;

std::string fingerprint(int type, std::size_t bytes, const std::string& start) {
  return formatted("{} {} ", type, bytes) + start;
}

std::string fingerprint_of(const library& ggml, const tensor& weight) {
  std::string start(std::min(ggml.span_of(weight), fingerprint_bytes), '\0');
  ggml.read(weight, start.data(), start.size());
  return fingerprint(weight.type, ggml.span_of(weight), start);
}

std::int32_t read_integer(std::istream& file) {
  std::int32_t value = 0;
  file.read(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::string read_text(std::istream& file, std::size_t bytes) {
  std::string text(bytes, '\0');
  file.read(text.data(), std::ssize(text));
  return text;
}

/// After the magic number come the settings, the mel filters, the vocabulary and the weights. whisper.cpp has already
/// accepted the file.
std::map<std::string, std::string> read_whisper_weights(const library& ggml, std::istream& file) {
  file.ignore(whisper_settings * sizeof(std::int32_t));
  const std::int64_t filters = read_integer(file);
  file.ignore(filters * read_integer(file) * std::int64_t{sizeof(float)});
  for (std::int32_t words = read_integer(file); words > 0 && file; --words) file.ignore(read_integer(file));

  std::map<std::string, std::string> names;
  while (true) {
    const std::int32_t axes = read_integer(file), name_bytes = read_integer(file), type = read_integer(file);
    if (!file || axes > most_axes || name_bytes < 0 || name_bytes > longest_name) return names;
    std::int64_t size = 1;
    for (int axis = 0; axis < axes; ++axis) size *= read_integer(file);
    const std::string name = read_text(file, name_bytes);
    const std::size_t bytes = ggml.row_bytes(type, size);
    const std::string start = read_text(file, std::min(bytes, fingerprint_bytes));
    const auto [entry, is_new] = names.emplace(fingerprint(type, bytes, start), name);
    if (!is_new) entry->second.clear();
    file.seekg(static_cast<std::streamoff>(bytes - start.size()), std::ios::cur);
  }
}

std::string upper_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return text;
}

/// The first part of a split model stands for all of it.
bool is_later_part(const std::string& path) {
  return matches_glob("*-of-?????.gguf", path) && !matches_glob("*-00001-of-?????.gguf", path);
}

std::vector<vertex*> weights_of(graph& planned) {
  std::vector<vertex*> weights;
  for (vertex& leaf : planned.vertices()) {
    if (leaf.is_leaf() && !leaf.is_input() && leaf.values->view_source == nullptr) weights.push_back(&leaf);
  }
  return weights;
}

}  // namespace

const model_files::contents& model_files::contents_of(const library& ggml, const std::string& path) {
  const auto [entry, is_new] = files_.try_emplace(path);
  if (!is_new) return entry->second;
  std::ifstream file(path, std::ios::binary);
  if (read_integer(file) == whisper_magic) {
    entry->second.by_fingerprint = read_whisper_weights(ggml, file);
    return entry->second;
  }
  try {
    for (const stored_tensor& weight : load(path).tensors) {
      const auto quantised = weight.attributes.find("quantization");
      const std::string format = quantised == weight.attributes.end() ? info(weight.type).name : quantised->second;
      std::int64_t size = 1;
      for (const std::int64_t length : weight.shape) size *= length;
      entry->second.named[weight.name] = {upper_case(format), size};
    }
  } catch (const error&) {  // NOLINT(bugprone-empty-catch): a file that cannot be read holds no graph's weights
  }
  return entry->second;
}

std::string model_files::identify(const library& ggml, const opened_file* opened, graph& planned) {
  std::set<std::string> paths;
  for (; opened != nullptr; opened = opened->earlier) {
    if (!is_later_part(opened->path)) paths.insert(opened->path);
  }
  const std::vector<vertex*> weights = weights_of(planned);
  const bool has_names = std::ranges::any_of(weights, [](const vertex* weight) { return !weight->own_name.empty(); });
  if (has_names && paths.size() == 1) return *paths.begin();

  std::vector<std::string> fitting;
  for (const std::string& path : paths) {
    const contents& file = contents_of(ggml, path);
    int found = 0, different = 0;
    for (vertex* weight : weights) {
      if (const auto named = file.named.find(weight->own_name); named != file.named.end()) {
        ++(named->second == std::pair(ggml.format_of(*weight->values), weight->size()) ? found : different);
      }
      if (has_names || file.by_fingerprint.empty() || !ggml.is_readable(*weight->values)) continue;
      const auto known = file.by_fingerprint.find(fingerprint_of(ggml, *weight->values));
      if (known == file.by_fingerprint.end()) continue;
      weight->own_name = known->second;
      ++found;
    }
    if (found > 0 && different == 0) fitting.push_back(path);
  }
  return fitting.size() == 1 ? fitting.front() : "";
}

}  // namespace kernelscope::ggml
