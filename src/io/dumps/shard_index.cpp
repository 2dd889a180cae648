#include "io/dumps/shard_index.hpp"

#include <unordered_set>

#include "io/file.hpp"
#include "io/formats/readers.hpp"
#include "io/json.hpp"
#include "io/limits.hpp"
#include "io/order.hpp"
#include "io/path.hpp"
#include "io/refusal.hpp"

namespace kernelscope::io {
namespace {

void add_shard(tensor_set& set, const std::string& shard, const std::vector<std::string>& promised,
               const load_options& options) {
  const source_ptr file = open_file(std::string(folder_of(set.path)) + shard);
  if (is_shard_index(file->hold().bytes)) refuse("it is an index too; expected tensors");
  tensor_set part = read_file(file, options);
  std::unordered_set<std::string_view> present;
  for (const stored_tensor& tensor : part.tensors) present.insert(tensor.name);
  for (const std::string& name : promised) {
    if (!present.contains(name)) refuse("it lacks {}, which the index puts there", quoted_excerpt(name));
  }
  set.format = part.format;
  std::move(part.tensors.begin(), part.tensors.end(), std::back_inserter(set.tensors));
  std::move(part.warnings.begin(), part.warnings.end(), std::back_inserter(set.warnings));
}

}  // namespace

std::map<std::string, std::vector<std::string>> parse_shard_index(const source& index) {
  std::map<std::string, std::vector<std::string>> shards;
  visit_json(index.hold().bytes, [&](json_path path, const json_value& value) {
    if (path.size() != 2 || path[0] != "weight_map") return;
    if (value.is != json_value::kind::string) refuse("weight_map gives no file for {}", quoted_excerpt(path[1]));
    const std::string shard(value.text);
    if (shard.starts_with('/') || ("/" + shard).find("/../") != std::string::npos ||
        shard.find('\0') != std::string::npos) {
      refuse("shard {} is outside the index's folder", quoted_excerpt(shard));
    }
    shards[shard].push_back(path[1]);
  });
  return shards;
}

bool is_shard_index(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, limits::json_bytes);
  return start.starts_with('{') && start.find("\"weight_map\"") != std::string_view::npos;
}

tensor_set read_shard_index(const source_ptr& file, const load_options& options) {
  tensor_set set{.path = file->path()};
  for (const auto& shard : parse_shard_index(*file)) {
    within("shard", shard.first, [&] { add_shard(set, shard.first, shard.second, options); });
  }
  refuse_repeated_names(set);
  sort_by_name(set);
  return set;
}

}  // namespace kernelscope::io
