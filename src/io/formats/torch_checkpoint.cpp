#include "io/formats/torch_checkpoint.hpp"

#include "io/data_files.hpp"
#include "io/formats/readers.hpp"
#include "io/formats/records.hpp"
#include "io/formats/torch_tensor.hpp"
#include "io/omissions.hpp"
#include "io/order.hpp"
#include "io/shards.hpp"

namespace kernelscope::io {
namespace {

/// One chunk of a tensor, or one object of another kind.
struct checkpoint_item {
  std::string_view name, file;
  std::uint64_t offset = 0, length = 0;
  /// Absent for an object.
  std::optional<shard_place> place;
  bool is_transformed = false;
};

const std::vector<const pickled*>& keys_and_values(const pickled& value) {
  if (!value.keyed) refuse("damaged: expected a dict");
  return value.items;
}

/// Refuses metadata that names a value and does not say where it lies.
std::vector<checkpoint_item> list_items(const pickled& metadata) {
  std::map<std::string_view, const pickled*> shapes;
  const auto& described = keys_and_values(metadata.attribute("state_dict_metadata"));
  for (std::size_t at = 0; at < described.size(); at += 2) {
    shapes[described[at]->as_string()] = find_attribute(described[at + 1]->state, "size");
  }
  std::vector<checkpoint_item> items;
  const auto& stored = keys_and_values(metadata.attribute("storage_data"));
  for (std::size_t at = 0; at < stored.size(); at += 2) {
    const pickled &index = *stored[at], &where = *stored[at + 1];
    checkpoint_item item{index.attribute("fqn").as_string(), where.attribute("relative_path").as_string()};
    item.offset = where.attribute("offset").as_integer();
    item.length = where.attribute("length").as_integer();
    const pickled* const transforms = find_attribute(where.state, "transform_descriptors");
    item.is_transformed = transforms != nullptr && !transforms->items.empty();
    const auto shape = shapes.find(item.name);
    if (shape == shapes.end()) refuse("damaged: it stores {}, which it does not describe", quoted_excerpt(item.name));
    if (shape->second != nullptr && shape->second->is != pickled::kind::none) {
      item.place = within("tensor", item.name, [&] {
        return shard_place{parse_lengths(*shape->second), parse_lengths(index.attribute("offset"))};
      });
    }
    items.push_back(item);
  }
  for (const checkpoint_item& item : items) shapes.erase(item.name);
  if (!shapes.empty()) refuse("damaged: it does not say where {} is stored", quoted_excerpt(shapes.begin()->first));
  return items;
}

class checkpoint_reader {
 public:
  checkpoint_reader(const std::string& path, const load_options& options)
      : set_{.path = path, .format = "torch"}, files_(path), options_(options) {}

  tensor_set read(const std::vector<checkpoint_item>& items) {
    for (const checkpoint_item& item : items) {
      within("tensor", item.name, [&] {
        data_files::opened& file = files_.open(item.file);
        within("data file", item.file, [&] { add(item, file); });
      });
    }
    left_out_.report(set_, "item");
    files_.report_unread_bytes(set_);
    number_repeated_names(set_);
    // The ranks' lists are merged and thinned, so their order is not the program's.
    sort_by_name(set_);
    return std::move(set_);
  }

 private:
  void add(const checkpoint_item& item, data_files::opened& file) {
    const source_ptr record = slice(file.content, item.offset, item.length);
    file.read.add(item.offset, item.length);
    try {
      if (item.is_transformed) throw no_tensors("compressed or encrypted by an extension");
      if (item.place) return add_chunk(item, read_chunk(item, record, file));
      add_object(item, read_record(record));
    } catch (const no_tensors& unreadable) {
      left_out_.add(item.name, unreadable.cause());
    }
  }

  std::vector<stored_tensor> read_record(const source_ptr& record) {
    tensor_set content = read_torch_zip(record, options_);
    set_.warnings.insert(set_.warnings.end(), content.warnings.begin(), content.warnings.end());
    return std::move(content.tensors);
  }

  stored_tensor read_chunk(const checkpoint_item& item, const source_ptr& record, data_files::opened& file) {
    const source_ptr rest = slice(file.content, item.offset, file.content->size() - item.offset);
    if (!is_safetensors(rest->hold().bytes)) {
      std::vector<stored_tensor> tensors = read_record(record);
      if (tensors.size() != 1) refuse("damaged: a chunk holds {}", counted(std::ssize(tensors), "tensor"));
      return std::move(tensors[0]);
    }
    // In this form all chunks of a data file share one record at its end, and their lengths are not the record's.
    const auto [shared, is_new] = shared_records_.try_emplace({file.content.get(), item.offset});
    if (is_new) {
      tensor_set content = read_safetensors(rest, options_);
      set_.warnings.insert(set_.warnings.end(), content.warnings.begin(), content.warnings.end());
      for (stored_tensor& tensor : content.tensors) shared->second[tensor.name] = tensor;
      file.read.add(item.offset, rest->size());
    }
    auto found = shared->second.extract(std::string(item.name));
    if (!found) refuse("damaged: a chunk is missing");
    return std::move(found.mapped());
  }

  void add_chunk(const checkpoint_item& item, stored_tensor chunk) {
    chunk.name = item.name;
    mark_shard(chunk, *item.place);
    set_.tensors.push_back(std::move(chunk));
  }

  void add_object(const checkpoint_item& item, std::vector<stored_tensor> tensors) {
    for (stored_tensor& tensor : tensors) {
      tensor.name = formatted("{}{}{}", item.name, tensor.name.empty() ? "" : ".", tensor.name);
      set_.tensors.push_back(std::move(tensor));
    }
  }

  tensor_set set_;
  data_files files_;
  const load_options& options_;
  omissions left_out_;
  std::map<std::pair<const source*, std::uint64_t>, std::map<std::string, stored_tensor>> shared_records_;
};

}  // namespace

bool is_torch_checkpoint(std::string_view bytes) {
  // The pickle starts by naming its class, whose module has moved between versions.
  constexpr std::size_t past_first_name = 80;
  const std::string_view start = bytes.substr(0, past_first_name);
  return start.starts_with('\x80') && start.find("checkpoint.metadata") != std::string_view::npos;
}

tensor_set read_torch_checkpoint(const source_ptr& file, const load_options& options) {
  const held_bytes held = file->hold();
  cursor in(held.bytes, "the pickle");
  const pickle metadata(in);
  tensor_set set = checkpoint_reader(file->path(), options).read(list_items(metadata.root()));
  report_unread(set, set.path, in.remaining());
  return set;
}

std::set<std::string> checkpoint_data_files(const source& metadata) {
  const held_bytes held = metadata.hold();
  cursor in(held.bytes, "the pickle");
  const pickle content(in);
  std::set<std::string_view> stated;
  for (const checkpoint_item& item : list_items(content.root())) stated.insert(item.file);
  std::set<std::string> files;
  for (const std::string_view file : stated) files.insert(normal_path(file));
  return files;
}

}  // namespace kernelscope::io
