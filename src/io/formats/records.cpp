#include "io/formats/records.hpp"

#include "io/omissions.hpp"
#include "io/order.hpp"

namespace kernelscope::io {
namespace {

class source_slice : public source {
 public:
  source_slice(source_ptr whole, std::uint64_t start, std::uint64_t size)
      : source(whole->path(), size), whole_(std::move(whole)), start_(start) {}

  held_bytes hold() const override {
    held_bytes held = whole_->hold();
    held.bytes = held.bytes.substr(start_, size());
    return held;
  }

 private:
  source_ptr whole_;
  std::uint64_t start_;
};

}  // namespace

source_ptr slice(const source_ptr& whole, std::uint64_t start, std::uint64_t size) {
  if (start > whole->size() || size > whole->size() - start) {
    refuse("truncated: {} bytes from offset {} are past the end of its {}", size, start, whole->size());
  }
  return size == whole->size() ? whole : std::make_shared<source_slice>(whole, start, size);
}

std::vector<source_ptr> split_records(const source_ptr& file, bool (*starts_record)(std::string_view),
                                      std::uint64_t (*length_of)(const source_ptr&)) {
  const held_bytes held = file->hold();
  std::vector<source_ptr> records{file};
  for (std::uint64_t start = 0;;) {
    const std::uint64_t rest = file->size() - start;
    std::uint64_t length = rest;
    try {
      length = length_of(records.back());
    } catch (const refusal&) {  // NOLINT(bugprone-empty-catch): the record's reader will say the same, and where
    }
    if (length >= rest || !starts_record(held.bytes.substr(start + length))) return records;
    records.back() = slice(file, start, length);
    start += length;
    records.push_back(slice(file, start, rest - length));
  }
}

tensor_set read_records(const std::vector<source_ptr>& records, const load_options& options,
                        tensor_set (*read)(const source_ptr&, const load_options&)) {
  if (records.size() == 1) return read(records[0], options);
  tensor_set set{.path = records[0]->path(), .ordered = true};
  omissions left_out;
  for (std::size_t position = 0; position < records.size(); ++position) {
    const std::string number = std::to_string(position);
    tensor_set record = within("record " + number, [&]() -> tensor_set {
      try {
        return read(records[position], options);
      } catch (const no_tensors& other) {
        left_out.add(number, formatted("{} bytes; {}", records[position]->size(), other.cause()));
        return {};
      }
    });
    if (!record.format.empty()) set.format = record.format;
    set.ordered &= record.ordered || record.tensors.size() <= 1;
    for (stored_tensor& tensor : record.tensors) {
      if (tensor.name.empty()) tensor.name = number;
      set.tensors.push_back(std::move(tensor));
    }
    for (std::string& warning : record.warnings) {
      if (set.warnings.empty() || warning != set.warnings.back()) set.warnings.push_back(std::move(warning));
    }
  }
  left_out.report(set, "record");
  number_repeated_names(set);
  return set;
}

}  // namespace kernelscope::io
