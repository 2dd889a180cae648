#include "io/dumps/layout.hpp"

#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "io/refusal.hpp"

namespace kernelscope::io {
namespace {

constexpr std::pair<const char*, placements (*)(dump_folder&)> layouts[] = {
    {"sglang", place_sglang_dumper},  {"sglang", place_sglang_hooks},       {"tensorrt-llm", place_tensorrt_llm},
    {"flashinfer", place_flashinfer}, {"transformers", place_transformers}, {"polygraphy", place_polygraphy},
};

void refuse_mixed_runs(const placements& placed) {
  std::map<std::optional<int>, std::string_view> origins;
  for (const std::optional<placement>& file : placed) {
    if (!file) continue;
    const std::string_view first = origins.emplace(file->rank, file->origin).first->second;
    if (first != file->origin) {
      refuse("it holds more than one run, as {} and {} show; keep one in a folder", quoted_excerpt(first),
             quoted_excerpt(file->origin));
    }
  }
}

}  // namespace

std::optional<held_bytes> read_if_present(const std::string& path) {
  if (::access(path.c_str(), F_OK) != 0) return std::nullopt;
  return within(path, [&] { return open_file(path)->hold(); });
}

void revise_dumped_file(tensor_set& file) {
  revise_sglang_pass(file);
  revise_flashinfer_inputs(file);
}

folder_plan plan_folder(const std::vector<std::string>& paths, const std::string& root) {
  folder_plan plan{"folder"};
  placements known(paths.size());
  for (const auto& [format, place] : layouts) {
    dump_folder folder{root, paths};
    placements placed = place(folder);
    if (std::count(placed.begin(), placed.end(), std::nullopt) * 2 > std::ssize(paths)) continue;
    refuse_mixed_runs(placed);
    known = std::move(placed);
    plan = {.format = format, .ordered = true, .warnings = std::move(folder.warnings)};
    break;
  }

  std::vector<std::string> others;
  for (std::size_t file = 0; file < paths.size(); ++file) {
    if (!known[file]) others.push_back(paths[file]);
  }
  placements plain = place_plain(others);
  auto next_plain = plain.begin();
  for (std::optional<placement>& file : known) {
    if (!file) file = std::move(*next_plain++);
  }

  std::vector<std::size_t> positions(paths.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::stable_sort(positions.begin(), positions.end(), [&](std::size_t left, std::size_t right) {
    const placement &a = *known[left], &b = *known[right];
    if (a.rank != b.rank) return a.rank < b.rank;
    if (a.order.empty() != b.order.empty()) return b.order.empty();
    return a.order < b.order;
  });
  for (const std::size_t file : positions) plan.files.emplace_back(file, std::move(*known[file]));
  return plan;
}

}  // namespace kernelscope::io
