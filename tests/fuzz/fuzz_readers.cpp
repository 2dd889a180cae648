// The libFuzzer targets, in one program so that they link once. `--target=NAME` chooses one; see `run`.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string_view>

#include "core/layout.hpp"
#include "core/text.hpp"
#include "io/dumps/debug_tree.hpp"
#include "io/dumps/flashinfer_log.hpp"
#include "io/dumps/layout.hpp"
#include "io/dumps/shard_index.hpp"
#include "io/dumps/trace_folder.hpp"
#include "io/file.hpp"
#include "io/formats/polygraphy.hpp"
#include "io/formats/readers.hpp"
#include "io/shards.hpp"
#include "kernelscope/error.hpp"

namespace {

using namespace kernelscope;

/// In a folder that cannot exist, so that an index finds no file of this machine. `--data=FOLDER` names one with the
/// data files of the seeds instead.
std::string input_path = "/dev/null/input";

void require(bool holds) {
  if (!holds) std::abort();
}

/// The sanitizer sees a view that reaches too far at its last element.
void touch(const tensor_set& set) {
  constexpr std::size_t most_tensors = 64;
  for (std::size_t index = 0; index < std::min(set.tensors.size(), most_tensors); ++index) {
    const stored_tensor& stored = set.tensors[index];
    const loaded_tensor loaded = stored.read();
    require(loaded.view.shape() == stored.shape && loaded.view.type() == stored.type);
    if (loaded.view.size() == 0) continue;
    const layout values = collapse(loaded.view);
    [[maybe_unused]] const volatile std::uint64_t ends = values.code_at(0) ^ values.code_at(values.size - 1);
  }
  for (const std::string& warning : set.warnings) require(printable(warning) == warning);
}

/// Half of all inputs get a dtype, and a quarter a shape. Their length chooses, so that any real file is a seed.
load_options options_for(std::uint64_t size) {
  load_options options;
  if (size % 2 == 1) options.type = all_dtypes[size / 4 % std::size(all_dtypes)];
  if (size % 8 >= 6) options.shape = dims{2, size / 8 % 8};
  return options;
}

template <tensor_set (*Read)(const io::source_ptr&, const load_options&)>
void fuzz_reader(const io::source_ptr& file) {
  tensor_set set = Read(file, options_for(file->size()));
  io::join_shards(set);
  io::warn_of_runners(set);
  touch(set);
}

tensor_set read_trace_file(const io::source_ptr& file, const load_options& options) {
  tensor_set set = io::read_safetensors(file, options);
  io::apply_trace_metadata(set);
  std::erase_if(set.tensors, [](const stored_tensor& tensor) { return io::stored_summary(tensor).has_value(); });
  return set;
}

/// The input is an index, or else one path a line.
void fuzz_folder(const io::source_ptr& file) {
  std::string_view text = file->hold().bytes;
  if (text.starts_with('{')) {
    io::parse_shard_index(*file);
    return;
  }
  std::vector<std::string> paths;
  while (!text.empty()) {
    paths.emplace_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(paths.back().size() + 1, text.size()));
  }
  require(io::plan_folder(paths).files.size() == paths.size());
}

/// The input is FlashInfer's log, or the tree of transformers' debugger.
void fuzz_dump_log(const io::source_ptr& file) {
  const std::string_view text = file->hold().bytes;
  for (const io::flashinfer_record& record : io::parse_flashinfer_log(text))
    io::positional_parameters(record.signature);
  const io::debug_tree tree(text);
  for (const auto& written : tree.files()) {
    require(tree.place_of(written.first).has_value());
    // The same file in layers that may have been pruned.
    std::string stem = written.first;
    std::replace(stem.begin(), stem.end(), '0', '1');
    static_cast<void>(tree.place_of(stem));
  }
}

constexpr std::pair<std::string_view, void (*)(const io::source_ptr&)> targets[] = {
    {"safetensors", fuzz_reader<read_trace_file>},
    {"npy", fuzz_reader<io::read_npy>},
    {"zip", fuzz_reader<io::read_npz>},
    {"pickle", fuzz_reader<io::read_torch_legacy>},
    {"checkpoint", fuzz_reader<io::read_torch_checkpoint>},
    {"onnx_model", fuzz_reader<io::read_onnx_model>},
    {"onnx_tensor", fuzz_reader<io::read_onnx_tensor>},
    {"polygraphy", fuzz_reader<io::read_polygraphy>},
    {"gguf", fuzz_reader<io::read_gguf>},
    {"text", fuzz_reader<io::read_text>},
    {"folder", fuzz_folder},
    {"dump_log", fuzz_dump_log},
    {"any", fuzz_reader<io::read_file>},
};

void (*chosen)(const io::source_ptr&) = nullptr;

}  // namespace

// libFuzzer leaves flags with two dashes alone.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const auto& [name, target] : targets) {
    const std::string flag = "--target=" + std::string(name);
    if (std::find(*arguments, *arguments + *count, flag) != *arguments + *count) chosen = target;
  }
  constexpr std::string_view data_flag = "--data=";
  for (const std::string_view argument : std::span(*arguments, *count)) {
    if (argument.starts_with(data_flag)) input_path = std::string(argument.substr(data_flag.size())) + "/input";
  }
  if (chosen != nullptr) return 0;
  std::fputs("expected --target=NAME, with a name from fuzz_readers.cpp\n", stderr);
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    chosen(io::in_memory(input_path, {{data, size}, nullptr}));
  } catch (const error& refused) {
    require(printable(refused.what()) == refused.what());
  }
  return 0;
}
