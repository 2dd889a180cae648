#include <unordered_set>

#include "io/formats/readers.hpp"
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
    const bool taken = (only_unnamed_ && named_.contains(&value)) || within("tensor", name_, [&] {
                         try {
                           std::optional<stored_array> array = as_array(value, archive_);
                           if (array) set_.tensors.push_back(describe(name_, std::move(*array)));
                           return array.has_value();
                         } catch (const no_tensors& unreadable) {
                           left_out_.add(name_, unreadable.cause());
                           return true;
                         }
                       });
    if (!taken) return false;
    ++found_;
    named_.insert(&value);
    return true;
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
  std::unordered_set<const pickled*> closed_, named_;
  bool only_unnamed_ = false;
  omissions left_out_;
};

}  // namespace

bool is_torch_zip(std::string_view bytes) { return first_member_name(bytes).ends_with(pickle_member); }

tensor_set read_torch_zip(const source_ptr& file, const load_options& options) {
  const std::vector<zip_member> members = read_zip(file, stored_checksums::ignore);
  const zip_member* main = nullptr;
  for (const zip_member& member : members) {
    if (member.name.ends_with(pickle_member) && (main == nullptr || member.name.size() < main->name.size()))
      main = &member;
  }
  if (main == nullptr) refuse("damaged: the archive has no data.pkl");
  const std::string folder = main->name.substr(0, main->name.rfind('/') + 1), data_folder = folder + "data/";

  torch_archive archive{.path = file->path(), .stated_type = options.type};
  for (const auto& [name, content] : members) {
    if (name.starts_with(data_folder)) {
      archive.storages[std::string_view(name).substr(data_folder.size())] = {content, 0, content->size()};
    } else if (name == folder + "byteorder") {
      archive.big_endian = content->head(3).bytes.starts_with("big");
    }
  }
  const held_bytes held = main->content->hold();
  cursor in(held.bytes, "the pickle");
  return tensor_finder(archive, held.bytes.size()).find(pickle(in).root());
}

bool is_torch_legacy(std::string_view bytes) {
  constexpr std::size_t after_protocol_and_frame = 11;
  const std::string_view start = bytes.substr(0, after_protocol_and_frame + legacy_magic.size());
  return (start.starts_with('\x80') && start.find(legacy_magic) != std::string_view::npos) ||
         bytes.starts_with(legacy_magic_as_text);
}

/// Five pickles: the magic number, a version, the machine, the object, and the storages' keys. Then each storage in
/// that order, after its length in elements. The data is little-endian on every machine.
tensor_set read_torch_legacy(const source_ptr& file, const load_options& options) {
  const held_bytes held = file->hold();
  cursor in(held.bytes, "the pickle");
  const pickle magic(in), version(in), machine(in), object(in), keys(in);
  const std::uint64_t pickle_bytes = in.position();

  std::unordered_map<std::string_view, const pickled*> ids;
  for (const pickled& value : object.values()) {
    if (is_storage(value)) ids.emplace(value.arguments->at(2).as_string(), value.arguments);
  }
  torch_archive archive{.path = file->path(), .stated_type = options.type};
  cursor data(held.bytes, "a storage", pickle_bytes);
  for (const pickled* const key : keys.root().items) {
    const auto id = ids.find(key->as_string());
    if (id == ids.end()) refuse("damaged: nothing refers to storage {}", quoted_excerpt(key->text));
    const std::uint64_t size = data.take(data.read<std::uint64_t>(), storage_element_bytes(*id->second)).size();
    archive.storages[key->text] = {file, data.position() - size, size};
  }
  return tensor_finder(archive, pickle_bytes).find(object.root());
}

}  // namespace kernelscope::io
