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

/// What a file's name and the user's options say of it, as against its content.
struct format_hints {
  std::string_view extension;
  const reader* by_name = nullptr;
  bool has_raw_extension = false;
  /// The same, and the user gave a dtype.
  bool is_named_raw = false;
  /// Raw bytes can start like anything. They are taken as such only if their size is just what the user says.
  bool fits_raw = false;
};

format_hints hints_for(const source& file, const load_options& options) {
  format_hints hints{extension_of(file.path())};
  if (!hints.extension.empty()) {
    hints.by_name =
        find_reader([&](const reader& row) { return std::ranges::count(row.extensions, hints.extension) > 0; });
  }
  hints.has_raw_extension = hints.extension == ".bin" || hints.extension == ".raw";
  hints.is_named_raw = hints.has_raw_extension && options.type;
  if (hints.by_name == nullptr && options.type && options.shape) {
    hints.fits_raw = packed_bytes(*options.shape, {*options.type}) == file.size();
  }
  return hints;
}

/// Unset if the file may yet be raw bytes.
std::optional<tensor_set> read_by_content(const reader& found, const source_ptr& file, const format_hints& hints,
                                          const load_options& options) {
  const bool as_text = found.read == read_text;
  if (as_text && hints.is_named_raw) return std::nullopt;
  try {
    return found.read(file, options);
  } catch (const refusal& first) {
    if (as_text && hints.by_name != nullptr && hints.by_name != &found) {
      refuse("damaged or truncated: it is no {} file; read as text: {}", hints.extension, first.cause());
    }
    if (hints.fits_raw || (as_text && hints.has_raw_extension)) return std::nullopt;
    throw;
  }
}

tensor_set choose_and_read(const source_ptr& file, const load_options& options) {
  const held_bytes held = file->hold();
  const format_hints hints = hints_for(*file, options);
  if (held.bytes.empty()) {
    if (hints.by_name == nullptr && !hints.is_named_raw) throw no_tensors("the file is empty");
    refuse("the file is empty");
  }
  if (held.bytes.starts_with("version https://git-lfs")) refuse("it is a Git LFS pointer; run git lfs pull");

  if (const reader* found = find_reader([&](const reader& row) { return row.recognises(held.bytes); })) {
    if (std::optional<tensor_set> set = read_by_content(*found, file, hints, options)) return std::move(*set);
  }
  for (const auto& [start, cause] : other_formats) {
    if (!hints.fits_raw && held.bytes.starts_with(start)) throw no_tensors(cause);
  }
  return hints.by_name != nullptr ? hints.by_name->read(file, options) : read_raw(file, options);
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
