#include "diff/weights/checkpoint.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/weights/decoded_weight.hpp"
#include "io/dumps/candidates.hpp"
#include "io/dumps/layout.hpp"
#include "io/dumps/listing.hpp"
#include "io/path.hpp"
#include "io/source.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose::weights {
namespace {

/// Both multiply the codes: the second is the inverse of what the weights were multiplied by.
constexpr const char* scale_suffixes[] = {"_scale", "_scale_inv"};

/// How many neighbours along an axis share a scale. Where the last tile is short, tiles are a power of two long.
std::optional<std::int64_t> tile_length(std::int64_t length, std::int64_t scales) {
  if (scales == 0 || scales > length) return std::nullopt;
  const auto power_of_two = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(length, scales)));
  if (ceil_div(length, power_of_two) == scales && length % scales != 0) return power_of_two;
  return length % scales == 0 ? std::optional(length / scales) : std::nullopt;
}

std::optional<stored_tensor> product_of(const stored_tensor& codes, const stored_tensor& scales) {
  if (codes.shape.size() != 2 || scales.shape.size() > 2) return std::nullopt;
  const std::int64_t down = scales.shape.empty() ? 1 : scales.shape[0];
  const std::int64_t across = scales.shape.size() == 2 ? scales.shape[1] : 1;
  const std::optional<std::int64_t> height = tile_length(codes.shape[0], down);
  const std::optional<std::int64_t> width = tile_length(codes.shape[1], across);
  if (!height || !width) return std::nullopt;

  stored_tensor product = codes;
  product.type = dtype::f32;
  product.attributes[quantization_key] = is_floating(codes.type) ? info(codes.type).name : "int8";
  product.read = [codes, scales, across, height = *height, width = *width] {
    const decoded_weight weight(codes.read().view), factors(scales.read().view);
    float* value = weight.values().data();
    for (std::int64_t row = 0; row < codes.shape[0]; ++row) {
      for (std::int64_t column = 0; column < codes.shape[1]; ++column) {
        *value++ *= factors.values()[row / height * across + column / width];
      }
    }
    return weight.tensor();
  };
  return product;
}

/// Replaces each matrix of fp8 or int8 codes, and the NAME_scale or NAME_scale_inv beside it, by their product. There
/// may be one scale in all, or one for each row, group or tile.
void apply_scales(tensor_set& set) {
  std::map<std::pair<std::optional<int>, std::string>, const stored_tensor*> by_name;
  for (const stored_tensor& tensor : set.tensors) by_name[{tensor.rank, tensor.name}] = &tensor;
  std::set<std::string> applied;
  for (stored_tensor& codes : set.tensors) {
    const bool holds_codes = codes.type == dtype::i8 || (is_floating(codes.type) && info(codes.type).bits == 8);
    if (!holds_codes || by_name.contains({codes.rank, codes.name + "_zero_point"})) continue;
    for (const char* suffix : scale_suffixes) {
      const auto scales = by_name.find({codes.rank, codes.name + suffix});
      std::optional<stored_tensor> product =
          scales == by_name.end() ? std::nullopt : product_of(codes, *scales->second);
      if (!product) continue;
      applied.insert(scales->second->name);
      codes = std::move(*product);
      break;
    }
  }
  std::erase_if(set.tensors, [&](const stored_tensor& tensor) { return applied.contains(tensor.name); });
}

/// The path of a GGUF file, or of the first part of the only split one in a folder.
std::optional<std::string> gguf_path(const tensor_set& set) {
  if (set.format == "gguf") return set.path;
  if (set.format != "folder") return std::nullopt;
  const std::string root = set.path + '/';
  std::vector<std::string> models;
  for (const std::string& file : io::list_files(root)) {
    if (file.ends_with(".safetensors")) return std::nullopt;
    const std::optional<io::part_mark> mark = io::find_part(io::without_extension(file));
    if (file.ends_with(".gguf") && (!mark || mark->part == 1)) models.push_back(root + file);
  }
  return models.size() == 1 ? std::optional(models.front()) : std::nullopt;
}

/// Only the first part has the model's settings.
tensor_set with_all_parts(const std::string& path) {
  const std::optional<io::part_mark> mark = io::find_part(io::without_extension(path));
  if (!mark) return load(path);
  tensor_set whole;
  for (int number = 1; number <= mark->parts; ++number) {
    tensor_set part = load(formatted("{}-{:05}-of-{:05}.gguf", mark->whole, number, mark->parts));
    // The last warning is that this is only one part.
    if (mark->parts > 1) part.warnings.pop_back();
    if (number == 1) {
      whole = std::move(part);
      continue;
    }
    whole.tensors.insert(whole.tensors.end(), part.tensors.begin(), part.tensors.end());
    whole.warnings.insert(whole.warnings.end(), part.warnings.begin(), part.warnings.end());
  }
  return whole;
}

/// A model's folder may hold a tokenizer too, and the same weights in other formats.
std::optional<std::string> main_file(const tensor_set& set) {
  if (set.format != "folder") return std::nullopt;
  const std::string root = set.path + '/';
  io::omissions left_over;
  const std::vector<std::string> files = io::list_candidates(root, left_over);
  for (const char* name :
       {"model.safetensors.index.json", "model.safetensors", "pytorch_model.bin.index.json", "pytorch_model.bin"}) {
    if (std::ranges::count(files, name) > 0) return root + name;
  }
  return std::nullopt;
}

/// GGUF is also used for dumps of other tensors, and its writers always state an architecture.
bool is_gguf_model(const tensor_set& set) {
  const auto has_weights = [](const tensor_set& file) {
    return std::ranges::any_of(file.tensors, [](const stored_tensor& tensor) {
      return tensor.name == "token_embd.weight" ||
             (tensor.name.find("blk.") != std::string::npos && tensor.name.ends_with(".weight"));
    });
  };
  if (set.format == "gguf")
    return set.attributes.contains("split.no") || (!architecture_of(set).empty() && has_weights(set));
  const std::optional<std::string> path = gguf_path(set);
  return path && is_gguf_model(load(*path));
}

/// Whether the set is the model that a config.json beside it describes.
bool is_configured_model(const tensor_set& set) {
  const std::string_view name = io::file_name(set.path);
  if (set.format != "folder" && !name.starts_with("model") && !name.starts_with("pytorch_model")) return false;
  const std::string folder = io::is_folder(set.path) ? set.path + '/' : std::string(io::folder_of(set.path));
  try {
    return io::open_file(folder + "config.json")->hold().bytes.find("\"model_type\"") != std::string_view::npos;
  } catch (const error&) {
    return false;
  }
}

}  // namespace

std::string architecture_of(const tensor_set& set) {
  const auto found = set.attributes.find("general.architecture");
  return set.format == "gguf" && found != set.attributes.end() ? found->second : "";
}

std::optional<std::int64_t> gguf_setting(const tensor_set& set, const std::string& key) {
  const auto found = set.attributes.find(architecture_of(set) + '.' + key);
  return found == set.attributes.end() ? std::nullopt : whole_number(found->second);
}

bool are_checkpoints(const tensor_set& reference, const tensor_set& run) {
  if (reference.format == "trace" || run.format == "trace") return false;
  if (is_gguf_model(reference) || is_gguf_model(run)) return true;
  return is_configured_model(reference) && is_configured_model(run);
}

tensor_set whole_checkpoint(const tensor_set& set) {
  const std::optional<std::string> gguf = gguf_path(set);
  const bool is_whole_file = set.format == "gguf" && !set.attributes.contains("split.no");
  tensor_set whole = set;
  if (gguf && !is_whole_file) whole = with_all_parts(*gguf);
  if (const std::optional<std::string> file = main_file(set); file && !gguf) whole = load(*file);
  whole.path = set.path;
  apply_scales(whole);
  return whole;
}

}  // namespace kernelscope::diagnose::weights
