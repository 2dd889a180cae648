#include <algorithm>
#include <unordered_set>

#include "io/coverage.hpp"
#include "io/formats/readers.hpp"
#include "io/formats/records.hpp"
#include "io/formats/torch_shards.hpp"
#include "io/formats/torch_tensor.hpp"
#include "io/formats/zip.hpp"
#include "io/limits.hpp"
#include "io/omissions.hpp"
#include "io/order.hpp"

namespace kernelscope::io {
namespace {

using kind = pickled::kind;

constexpr std::string_view pickle_member = "/data.pkl";
/// The number that the legacy format pickles first.
constexpr std::string_view legacy_magic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::string_view legacy_magic_as_text = "L119547037146038801333356L";

/// Finds the tensors in containers and objects, and names each after the keys that lead to it.
class tensor_finder {
 public:
  tensor_finder(const torch_archive& archive, std::uint64_t pickle_bytes)
      : archive_(archive), most_steps_(spare + 4 * pickle_bytes), most_tensors_(spare + pickle_bytes / 16) {}

  tensor_set find(const pickled& root) {
    visit(root, 0);
    left_out_.report(set_, "tensor");
    if (set_.tensors.empty() && !foreign_.empty()) {
      throw no_tensors(formatted("it holds no tensors; its pickle calls {}, and kernelscope never runs a pickle",
                                 quoted_excerpt(foreign_)));
    }
    report_unread_storages();
    number_repeated_names(set_);
    keep_stored_order(set_);
    return std::move(set_);
  }

 private:
  /// A few references can describe a tree of any size, so the work is bounded by the pickle's length, and this.
  static constexpr std::uint64_t spare = 1 << 16;

  void visit(const pickled& value, int depth) {
    if (++steps_ > most_steps_ || found_ > most_tensors_) refuse("the pickle repeats its containers too many times");
    if ((value.items.empty() && value.arguments == nullptr) || value.is == kind::global) return;
    if (depth > limits::nesting) refuse("nested deeper than the limit of {} levels", limits::nesting);
    if (take_tensor(value)) return;
    // A container stays closed while it is being searched, which ends cycles, and for good if it holds nothing.
    if (!closed_.insert(&value).second) return;
    const std::uint64_t before = found_;
    visit_items(value, depth);
    if (value.is == kind::call) visit_object(value, depth, before);
    if (found_ != before) closed_.erase(&value);
  }

  bool take_tensor(const pickled& value) {
    const bool taken =
        (only_unnamed_ && named_.contains(&value)) || within("tensor", name_, [&] { return add(value); });
    if (!taken) return false;
    ++found_;
    named_.insert(&value);
    return true;
  }

  /// False if the value is no tensor.
  bool add(const pickled& value) {
    try {
      if (std::optional<stored_array> array = as_array(value, archive_)) {
        set_.tensors.push_back(describe(name_, std::move(*array)));
        return true;
      }
      std::optional<std::vector<stored_tensor>> shards = as_shards(name_, value, archive_);
      if (!shards) return false;
      found_ += shards->size() - 1;
      std::move(shards->begin(), shards->end(), std::back_inserter(set_.tensors));
    } catch (const no_tensors& unreadable) {
      left_out_.add(name_, unreadable.cause());
    }
    pass_over(value);
    return true;
  }

  /// Accounts for the storages of a tensor that was left out, and for those of a shard's mesh of ranks.
  void pass_over(const pickled& tensor) {
    for (std::vector<const pickled*> open{&tensor}; !open.empty();) {
      const pickled* const value = open.back();
      open.pop_back();
      if (value == nullptr || !passed_.insert(value).second) continue;
      if (is_storage(*value)) {
        const auto found = archive_.storages.find(value->arguments->at(2).text);
        if (found != archive_.storages.end()) found->second.is_accounted_for = true;
      }
      open.insert(open.end(), value->items.begin(), value->items.end());
      open.insert(open.end(), {value->arguments, value->state});
    }
  }

  void report_unread_storages() {
    std::int64_t bytes = 0;
    for (const auto& [key, storage] : archive_.storages) bytes += storage.is_accounted_for ? 0 : storage.size;
    if (bytes == 0) return;
    set_.warnings.push_back(
        formatted("{}: left out {} of values with no name, such as a tensor's own attributes or a dict's keys",
                  printable(set_.path), counted(bytes, "byte")));
  }

  void visit_items(const pickled& container, int depth) {
    const std::size_t width = container.keyed ? 2 : 1, outer = name_.size();
    for (std::size_t index = 0; index < container.items.size() / width; ++index) {
      const pickled& item = *container.items[index * width + width - 1];
      if (!item.items.empty() || item.arguments != nullptr) {
        append_key(container.keyed ? key_text(*container.items[index * width], index) : std::to_string(index));
      }
      visit(item, depth + 1);
      name_.resize(outer);
    }
  }

  /// An object often holds one tensor in its items, its attributes and its arguments. Once one of these has given
  /// tensors, the others count only for those that have no name yet.
  void visit_object(const pickled& object, int depth, std::uint64_t found_before) {
    const std::string name = object.global_name();
    if (foreign_.empty() && name != "collections.OrderedDict") foreign_ = name;
    const bool outer = only_unnamed_;
    for (const pickled* const part : {object.state, contents_of_arguments(*object.arguments, name)}) {
      only_unnamed_ = outer || found_ != found_before;
      if (part != nullptr) visit(*part, depth + 1);
    }
    only_unnamed_ = outer;
  }

  /// The one argument that matters, where there is one, so that its position stays out of the names.
  static const pickled* contents_of_arguments(const pickled& arguments, std::string_view callee) {
    if (callee == "torch._tensor._rebuild_from_type_v2") return &arguments.at(3);
    if (callee == "copy_reg._reconstructor" || callee == "copyreg._reconstructor") return &arguments.at(2);
    return arguments.is == kind::sequence && arguments.items.size() == 1 ? arguments.items[0] : &arguments;
  }

  static std::string key_text(const pickled& key, std::size_t position) {
    const auto plain = [](const pickled& part) {
      return part.is == kind::integer ? std::to_string(part.number)
                                      : std::string(part.text.substr(0, limits::name_bytes + 1));
    };
    std::string text = plain(key);
    for (std::size_t index = 0; key.is == kind::sequence && index < std::min<std::size_t>(key.items.size(), 8);
         ++index) {
      text.append(index == 0 ? "" : ".").append(plain(*key.items[index]));
    }
    return text.empty() && key.is != kind::string ? std::to_string(position) : text;
  }

  void append_key(const std::string& key) {
    // Without these, the tensors of a whole pickled nn.Module get the names of its state_dict.
    if (key == "_modules" || key == "_parameters" || key == "_buffers") return;
    name_.append(name_.empty() ? "" : ".").append(key);
    if (name_.size() > limits::name_bytes) refuse("a name is longer than the limit of {} bytes", limits::name_bytes);
  }

  const torch_archive& archive_;
  const std::uint64_t most_steps_, most_tensors_;
  std::uint64_t steps_ = 0, found_ = 0;
  tensor_set set_{.path = archive_.path, .format = "torch"};
  std::string name_, foreign_;
  std::unordered_set<const pickled*> closed_, named_, passed_;
  bool only_unnamed_ = false;
  omissions left_out_;
};

/// Versions and settings, and the program of a TorchScript module. Its constants/ are tensors.
bool is_bookkeeping(std::string_view member) {
  return member.starts_with('.') || member.starts_with("code/") || member == "version" || member == "byteorder" ||
         member == "data.pkl" || member == "constants.pkl";
}

tensor_set read_torch_archive(const source_ptr& file, const load_options& options) {
  const auto [members, unread_bytes] = read_zip(file, stored_checksums::ignore);
  const zip_member* main = nullptr;
  for (const zip_member& member : members) {
    if (member.name.ends_with(pickle_member) && (main == nullptr || member.name.size() < main->name.size()))
      main = &member;
  }
  if (main == nullptr) refuse("damaged: the archive has no data.pkl");
  const std::string folder = main->name.substr(0, main->name.rfind('/') + 1), data_folder = folder + "data/";

  torch_archive archive{.path = file->path(), .stated_type = options.type};
  omissions left_out;
  for (const auto& [name, content] : members) {
    if (name.starts_with(data_folder)) {
      archive.storages[std::string_view(name).substr(data_folder.size())] = {content, 0, content->size()};
    } else if (name == folder + "byteorder") {
      archive.big_endian = content->head(3).bytes.starts_with("big");
    } else if (!name.starts_with(folder) || !is_bookkeeping(std::string_view(name).substr(folder.size()))) {
      left_out.add(name, "no part of the saved object");
    }
  }
  const held_bytes held = main->content->hold();
  cursor in(held.bytes, "the pickle");
  tensor_set set = tensor_finder(archive, held.bytes.size()).find(pickle(in).root());
  left_out.report(set, "member");
  report_unread(set, set.path, unread_bytes + in.remaining());
  return set;
}

/// Five pickles: the magic number, a version, the machine, the object, and the storages' keys. Then each storage in
/// that order, after its length in elements. The data is little-endian on every machine.
class legacy_record {
 public:
  explicit legacy_record(const source_ptr& file)
      : held_(file->hold()),
        in_(held_.bytes, "the pickle"),
        magic_(in_),
        version_(in_),
        machine_(in_),
        object_(in_),
        keys_(in_),
        archive_{.path = file->path()} {
    std::unordered_map<std::string_view, const pickled*> ids;
    for (const pickled& value : object_.values()) {
      if (is_storage(value)) ids.emplace(value.arguments->at(2).as_string(), value.arguments);
    }
    cursor data(held_.bytes, "a storage", in_.position());
    for (const pickled* const key : keys_.root().items) {
      const auto id = ids.find(key->as_string());
      if (id == ids.end()) refuse("damaged: nothing refers to storage {}", quoted_excerpt(key->text));
      const std::uint64_t size = data.take(data.read<std::uint64_t>(), storage_element_bytes(*id->second)).size();
      archive_.storages[key->text] = {file, data.position() - size, size};
    }
    length_ = data.position();
  }

  std::uint64_t length() const { return length_; }

  tensor_set read(const load_options& options) {
    archive_.stated_type = options.type;
    tensor_set set = tensor_finder(archive_, in_.position()).find(object_.root());
    report_unread(set, set.path, held_.bytes.size() - length_);
    return set;
  }

 private:
  const held_bytes held_;
  cursor in_;
  const pickle magic_, version_, machine_, object_, keys_;
  torch_archive archive_;
  std::uint64_t length_ = 0;
};

}  // namespace

bool is_torch_zip(std::string_view bytes) { return first_member_name(bytes).ends_with(pickle_member); }

tensor_set read_torch_zip(const source_ptr& file, const load_options& options) {
  return read_records(split_archives(file), options, read_torch_archive);
}

bool is_torch_legacy(std::string_view bytes) {
  constexpr std::size_t after_protocol_and_frame = 11;
  const std::string_view start = bytes.substr(0, after_protocol_and_frame + legacy_magic.size());
  return (start.starts_with('\x80') && start.find(legacy_magic) != std::string_view::npos) ||
         bytes.starts_with(legacy_magic_as_text);
}

tensor_set read_torch_legacy(const source_ptr& file, const load_options& options) {
  const auto length_of = [](const source_ptr& rest) { return legacy_record(rest).length(); };
  const auto read = [](const source_ptr& record, const load_options& stated) {
    return legacy_record(record).read(stated);
  };
  return read_records(split_records(file, is_torch_legacy, length_of), options, read);
}

}  // namespace kernelscope::io
