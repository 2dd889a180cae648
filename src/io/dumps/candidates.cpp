#include "io/dumps/candidates.hpp"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "io/dumps/listing.hpp"
#include "io/dumps/shard_index.hpp"
#include "io/formats/onnx_model.hpp"
#include "io/formats/readers.hpp"
#include "io/formats/torch_checkpoint.hpp"
#include "io/path.hpp"

namespace kernelscope::io {
namespace {

/// Nobody expects tensors from these, so leaving them out needs no warning.
constexpr std::string_view other_extensions[] = {".md", ".json", ".jsonl", ".yaml", ".yml", ".toml",
                                                 ".py", ".sh",   ".log",   ".html", ".png"};

bool is_document(const std::string& root, const std::string& path) {
  if (is_index_path(path) || std::ranges::count(other_extensions, extension_of(path)) == 0) return false;
  try {
    return !path.ends_with(".json") || !is_polygraphy(open_file(root + path)->hold().bytes);
  } catch (const refusal&) {
    return true;
  }
}

bool is_checkpoint_data(std::string_view path) { return path.ends_with(checkpoint_data_extension); }

/// A checkpoint's metadata is a hidden file, which no listing has.
void add_hidden_metadata(const std::string& root, std::vector<std::string>& paths) {
  std::set<std::string> wanted;
  for (const std::string& path : paths) {
    if (is_checkpoint_data(path)) wanted.insert(std::string(folder_of(path)).append(checkpoint_metadata));
  }
  for (const std::string& path : wanted) {
    if (::access((root + path).c_str(), F_OK) != 0) continue;
    paths.insert(std::ranges::lower_bound(paths, path, natural_less), path);
  }
}

/// Relative to the file's own folder.
std::set<std::string> files_named_by(const std::string& path) {
  if (!is_index_path(path) && !path.ends_with(checkpoint_metadata) && !path.ends_with(".onnx")) return {};
  const source_ptr file = open_file(path);
  const held_bytes held = file->hold();
  if (is_torch_checkpoint(held.bytes)) return checkpoint_data_files(*file);
  if (is_onnx_model(held.bytes)) return onnx_data_files(*file);
  std::set<std::string> shards;
  if (is_index_path(path)) {
    for (const auto& shard : parse_shard_index(*file)) shards.insert(shard.first);
  }
  return shards;
}

/// Whether it is a model's weights, in a format that can be read.
bool holds_weights(std::string_view path) {
  const std::string_view extension = extension_of(path);
  return extension == ".safetensors" || extension == ".gguf" || extension == ".onnx" ||
         (extension == ".bin" && file_name(path).find("model") != std::string_view::npos);
}

/// People download one format of a model's weights, and get the indexes of all.
std::optional<std::string> why_left_over(const std::string& root, const std::string& index,
                                         const std::set<std::string>& shards, const std::vector<std::string>& paths) {
  const std::string folder(folder_of(index));
  const auto is_beside = [&](const std::string& path) { return folder_of(path) == folder && holds_weights(path); };
  if (shards.empty() || std::ranges::none_of(paths, is_beside)) return {};
  const auto is_foreign = [](const std::string& shard) {
    return shard.ends_with(".h5") || shard.ends_with(".msgpack");
  };
  if (std::ranges::all_of(shards, is_foreign)) return "the weights of TensorFlow and Flax are not supported";
  const auto exists = [&](const std::string& shard) { return ::access((root + folder + shard).c_str(), F_OK) == 0; };
  if (std::ranges::none_of(shards, exists)) return "an index, with none of its shards";
  return {};
}

}  // namespace

std::vector<std::string> list_candidates(const std::string& root, omissions& left_out) {
  std::vector<std::string> paths = within(root, [&] { return list_files(root); });
  add_hidden_metadata(root, paths);
  std::set<std::string> spoken_for, checkpoints;
  for (const std::string& path : paths) {
    const std::set<std::string> named = within(root + path, [&] { return files_named_by(root + path); });
    if (named.empty()) continue;
    const std::string folder(folder_of(path));
    if (path.ends_with(checkpoint_metadata)) checkpoints.insert(folder);
    for (const std::string& file : named) {
      if (folder + file != path) spoken_for.insert(folder + file);
    }
    if (!is_index_path(path)) continue;
    if (const std::optional<std::string> cause = why_left_over(root, path, named, paths)) {
      left_out.add(path, *cause);
      spoken_for.insert(path);
    }
  }
  std::erase_if(paths, [&](const std::string& path) {
    if (spoken_for.contains(path)) return true;
    const bool is_stale = is_checkpoint_data(path) && checkpoints.contains(std::string(folder_of(path)));
    if (is_stale) left_out.add(path, "the checkpoint's metadata does not refer to it");
    return is_stale || is_document(root, path);
  });
  return paths;
}

}  // namespace kernelscope::io
