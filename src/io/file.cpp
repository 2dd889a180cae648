#include "io/file.hpp"

#include <algorithm>
#include <array>

#include "io/dumps/layout.hpp"
#include "io/dumps/trace_folder.hpp"
#include "io/formats/readers.hpp"
#include "io/formats/torch_checkpoint.hpp"
#include "io/path.hpp"
#include "io/refusal.hpp"
#include "io/stored_array.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::io {
namespace {

struct reader {
  bool (*recognises)(std::string_view bytes);
  tensor_set (*read)(const source_ptr& file, const load_options& options);
  /// These never choose the reader of a sound file. They say which one should explain a damaged file.
  std::array<std::string_view, 3> extensions;
};

/// The first that recognises a file reads it.
constexpr reader readers[] = {
    {is_safetensors, read_safetensors, {".safetensors"}},
    {is_npy, read_npy, {".npy"}},
    {is_torch_zip, read_torch_zip, {".pt", ".pth", ".ckpt"}},
    {is_torch_legacy, read_torch_legacy, {}},
    {is_npz, read_npz, {".npz"}},
    {is_gguf, read_gguf, {".gguf"}},
    {is_torch_checkpoint, read_torch_checkpoint, {}},
    {is_onnx_model, read_onnx_model, {".onnx"}},
    {is_onnx_tensor, read_onnx_tensor, {".pb"}},
    {is_polygraphy, read_polygraphy, {}},
    {is_shard_index, read_shard_index, {}},
    {is_text, read_text, {".csv", ".tsv", ".txt"}},
};

/// Without these, such a file would pass for raw bytes.
constexpr std::pair<std::string_view, const char*> other_formats[] = {
    {"\x1f\x8b\x08", "it is compressed with gzip; unpack it first"},
    {"\x28\xb5\x2f\xfd", "it is compressed with zstd; unpack it first"},
    {"\xfd\x37\x7a\x58\x5a", "it is compressed with xz; unpack it first"},
    {"\x89HDF\r\n", "HDF5 is not supported"},
    {"\x80\x04\x95", "a plain pickle is not supported; write it with torch.save or np.savez"},
    {"\x80\x05\x95", "a plain pickle is not supported; write it with torch.save or np.savez"},
};

template <class Test>
const reader* find_reader(Test test) {
  const reader* const found = std::find_if(std::begin(readers), std::end(readers), test);
  return found == std::end(readers) ? nullptr : found;
}

tensor_set choose_and_read(const source_ptr& file, const load_options& options) {
  const held_bytes held = file->hold();
  const std::string_view extension = extension_of(file->path());
  const reader* const by_name = find_reader([&](const reader& row) {
    return !extension.empty() &&
           std::find(row.extensions.begin(), row.extensions.end(), extension) != row.extensions.end();
  });
  const bool raw_extension = extension == ".bin" || extension == ".raw", named_raw = raw_extension && options.type;
  if (held.bytes.empty()) {
    if (by_name == nullptr && !named_raw) throw no_tensors("the file is empty");
    refuse("the file is empty");
  }
  if (held.bytes.starts_with("version https://git-lfs")) refuse("it is a Git LFS pointer; run git lfs pull");

  const reader* by_content = find_reader([&](const reader& row) { return row.recognises(held.bytes); });
  const bool by_text = by_content != nullptr && by_content->read == read_text;
  // Raw bytes can start like anything. They are taken as such only if their size is just what the user says.
  const bool fits_raw = by_name == nullptr && options.type && options.shape &&
                        packed_bytes(*options.shape, {*options.type}) == file->size();
  if (by_content != nullptr && !(by_text && named_raw)) {
    try {
      return by_content->read(file, options);
    } catch (const refusal& first) {
      if (by_text && by_name != nullptr && by_name != by_content) {
        refuse("damaged or truncated: it is no {} file; read as text: {}", extension, first.cause());
      }
      if (!fits_raw && !(by_text && raw_extension)) throw;
    }
  }
  for (const auto& [start, cause] : other_formats) {
    if (!fits_raw && held.bytes.starts_with(start)) throw no_tensors(cause);
  }
  return by_name != nullptr ? by_name->read(file, options) : read_raw(file, options);
}

}  // namespace

tensor_set read_file(const source_ptr& file, const load_options& options) {
  tensor_set set = choose_and_read(file, options);
  if (set.format == "safetensors" && set.attributes.contains(trace_metadata::format)) apply_trace_metadata(set);
  if (set.tensors.empty() && !(set.format == "gguf" && find_part(without_extension(file->path())))) {
    throw no_tensors("empty: it holds no tensors");
  }
  if (file->path().ends_with(checkpoint_data_extension)) {
    set.attributes[trace_key::incomplete] = "true";
    set.warnings.push_back(formatted(
        "{}: these are unnamed chunks of a distributed checkpoint; name a folder that has its hidden file {} too",
        printable(set.path), checkpoint_metadata));
  }
  if (set.tensors.size() == 1) set.ordered = true;
  return set;
}

}  // namespace kernelscope::io
