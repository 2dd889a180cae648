#include "io/dumps/folder.hpp"

#include <algorithm>
#include <set>

#include "backend/cpu/parallel.hpp"
#include "io/dumps/candidates.hpp"
#include "io/dumps/layout.hpp"
#include "io/dumps/listing.hpp"
#include "io/dumps/shard_index.hpp"
#include "io/file.hpp"
#include "io/omissions.hpp"
#include "io/order.hpp"
#include "io/path.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::io {
namespace {

/// Leaves in `paths` the files that have tensors, and returns what each holds.
std::vector<tensor_set> read_all(const std::string& root, std::vector<std::string>& paths, const load_options& options,
                                 omissions& left_out) {
  std::vector<tensor_set> sets(paths.size());
  std::vector<std::string> causes(paths.size());
  cpu::parallel_for(std::ssize(paths), [&](std::int64_t index) {
    const std::string path = root + paths[index];
    within(path, [&] {
      try {
        sets[index] = read_file(open_file(path), options);
      } catch (const no_tensors& other) {
        causes[index] = other.cause();
      }
    });
  });
  for (std::size_t index = 0; index < paths.size(); ++index) {
    if (causes[index].empty()) continue;
    left_out.add(paths[index], causes[index]);
    paths[index].clear();
  }
  std::erase(paths, "");
  std::erase_if(sets, [](const tensor_set& set) { return set.format.empty(); });
  return sets;
}

/// Whether each rank has one file, or one set of shards, whose tensors have names. Its own name then adds nothing.
bool has_one_named_file(const folder_plan& plan, const std::vector<tensor_set>& sets) {
  return plan.format == "folder" && std::all_of(plan.files.begin(), plan.files.end(), [&](const auto& file) {
           const std::vector<stored_tensor>& tensors = sets[file.first].tensors;
           return file.second.name == plan.files[0].second.name && (tensors.empty() || !tensors[0].name.empty());
         });
}

void keep_only_key(std::vector<stored_tensor>& tensors, std::string_view key) {
  const auto outside = [&](const stored_tensor& tensor) {
    return !tensor.name.starts_with(key) || (tensor.name.size() > key.size() && tensor.name[key.size()] != '.');
  };
  if (std::all_of(tensors.begin(), tensors.end(), outside)) return;
  std::erase_if(tensors, outside);
  for (stored_tensor& tensor : tensors) tensor.name.erase(0, key.size() + 1);
}

void add_file(tensor_set& set, tensor_set file, const placement& place, std::string_view prefix) {
  if (!place.key.empty()) keep_only_key(file.tensors, place.key);
  for (stored_tensor& tensor : file.tensors) {
    tensor.name = formatted("{}{}{}", prefix, prefix.empty() || tensor.name.empty() ? "" : ".", tensor.name);
    // rank0.npy and rank1.npy leave no name at all.
    if (tensor.name.empty()) tensor.name = "tensor";
    tensor.rank = place.rank;
    tensor.attributes.insert(place.attributes.begin(), place.attributes.end());
    set.tensors.push_back(std::move(tensor));
  }
  if (file.attributes.contains(trace_key::incomplete)) set.attributes[trace_key::incomplete] = "true";
  std::move(file.warnings.begin(), file.warnings.end(), std::back_inserter(set.warnings));
}

void shorten_warnings(tensor_set& set) {
  constexpr std::int64_t most = 20;
  const std::int64_t count = std::ssize(set.warnings);
  if (count <= most) return;
  set.warnings.resize(most);
  set.warnings.push_back(
      formatted("{}: {} more about its files", printable(set.path), counted(count - most, "warning")));
}

}  // namespace

tensor_set load_folder(const std::string& path, const load_options& options) {
  const std::string root = path.ends_with('/') ? path : path + '/';
  omissions left_out;
  std::vector<std::string> paths = list_candidates(root, left_out);
  std::vector<tensor_set> sets = read_all(root, paths, options, left_out);

  return within(path, [&] {
    const folder_plan plan = plan_folder(paths, root);
    tensor_set set{.path = path, .format = plan.format, .ordered = plan.ordered};
    const bool bare_names = has_one_named_file(plan, sets);
    std::set<std::optional<int>> ranks;
    bool each_rank_one_ordered_file = true;
    for (const auto& [file, place] : plan.files) {
      each_rank_one_ordered_file &= ranks.insert(place.rank).second && sets[file].ordered;
      const bool names_given = bare_names || (is_index_path(paths[file]) && folder_of(paths[file]).empty() &&
                                              paths[file].ends_with(".safetensors.index.json"));
      revise_dumped_file(sets[file]);
      add_file(set, std::move(sets[file]), place, names_given ? "" : std::string_view(place.name));
    }
    shorten_warnings(set);
    if (set.tensors.empty()) std::ranges::for_each(list_files(root), refuse_debugger_tree);
    left_out.report(set, "file");
    if (set.tensors.empty()) refuse("the folder is empty of tensor files");
    for (const std::string& text : plan.warnings) set.warnings.push_back(formatted("{}: {}", printable(path), text));
    number_repeated_names(set);
    set.ordered |= each_rank_one_ordered_file;
    if (!set.ordered && bare_names) sort_by_name(set);
    return set;
  });
}

}  // namespace kernelscope::io
