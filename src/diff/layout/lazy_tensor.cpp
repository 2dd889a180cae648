#include "diff/layout/lazy_tensor.hpp"

#include <algorithm>

#include "backend/cpu/decode.hpp"
#include "backend/cpu/gather.hpp"
#include "kernelscope/error.hpp"

namespace kernelscope::diagnose::match {
namespace {

constexpr std::int64_t most_open_bytes = std::int64_t{128} << 20;
/// A folder has a mapping for each tensor, and a process may have only 65,530.
constexpr std::size_t most_open_tensors = 2048;
constexpr std::int64_t sum_block = 2048;

struct new_tensor {
  loaded_tensor tensor;
  unsigned char* bytes = nullptr;
};

new_tensor allocate(dtype type, const dims& shape, const tensor_view& named_like) {
  const auto words = static_cast<std::size_t>(element_count(shape) * info(type).bits / 64 + 1);
  auto storage = std::make_shared<std::vector<std::uint64_t>>(words);
  auto* bytes = reinterpret_cast<unsigned char*>(storage->data());
  tensor_view view = tensor_view(bytes, type, shape).on(device::host());
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (!named_like.axis_name(axis).empty()) view = view.named(axis, named_like.axis_name(axis));
  }
  return {{view, std::move(storage)}, bytes};
}

loaded_tensor join(const std::vector<loaded_tensor>& parts, int axis, const dims& shape) {
  const tensor_view& first = parts[0].view;
  const bool as_stored = info(first.type()).bits >= 8 &&
                         std::ranges::all_of(parts, [&](const auto& part) { return part.view.type() == first.type(); });
  const new_tensor whole = allocate(as_stored ? first.type() : dtype::f64, shape, first);
  if (whole.tensor.view.size() == 0) return whole.tensor;
  const std::int64_t element_bytes = info(whole.tensor.view.type()).bits / 8;
  const std::int64_t inner = elements_after(shape, axis);
  const std::int64_t row = shape[axis] * inner;
  std::int64_t start = 0;
  for (const loaded_tensor& part : parts) {
    const layout source = collapse(part.view);
    const std::int64_t width = part.view.shape()[axis] * inner;
    for (std::int64_t outer = 0; outer * width < source.size; ++outer) {
      unsigned char* target = whole.bytes + (outer * row + start) * element_bytes;
      if (as_stored) {
        cpu::gather(source, outer * width, width, target);
      } else {
        cpu::decode(source, outer * width, width, reinterpret_cast<double*>(target));
      }
    }
    start += width;
  }
  return whole.tensor;
}

loaded_tensor add(const std::vector<loaded_tensor>& parts) {
  const tensor_view& first = parts[0].view;
  const bool narrow = std::ranges::all_of(parts, [](const auto& part) { return cpu::fits_float(part.view.type()); });
  const new_tensor sum = allocate(narrow ? dtype::f32 : dtype::f64, first.shape(), first);
  std::vector<double> total(sum_block), term(sum_block);
  for (std::int64_t start = 0; start < first.size(); start += sum_block) {
    const std::int64_t count = std::min(sum_block, first.size() - start);
    std::fill_n(total.begin(), count, 0.0);
    for (const loaded_tensor& part : parts) {
      cpu::decode(collapse(part.view), start, count, term.data());
      std::transform(total.begin(), total.begin() + count, term.begin(), total.begin(), std::plus());
    }
    if (narrow) {
      std::copy_n(total.begin(), count, reinterpret_cast<float*>(sum.bytes) + start);
    } else {
      std::copy_n(total.begin(), count, reinterpret_cast<double*>(sum.bytes) + start);
    }
  }
  return sum.tensor;
}

loaded_tensor reshape(const loaded_tensor& tensor, const dims& shape) {
  try {
    return {tensor.view.reshape(shape), tensor.owner};
  } catch (const error&) {
    const new_tensor copy = allocate(tensor.view.type(), tensor.view.shape(), tensor.view);
    cpu::gather(collapse(tensor.view), 0, tensor.view.size(), copy.bytes);
    return {copy.tensor.view.reshape(shape), copy.tensor.owner};
  }
}

}  // namespace

const layout& open_tensors::open(const stored_tensor& tensor) {
  // Samples come from one tensor or from two in turn, so this saves nearly every search.
  std::swap(recent_[0], recent_[1]);
  if (recent_[0] != nullptr && recent_[0]->first == &tensor) return recent_[0]->second.elements;
  auto found = entries_.find(&tensor);
  if (found == entries_.end()) {
    loaded_tensor loaded = tensor.read();
    bytes_ += loaded.view.size_bytes();
    found = entries_.emplace(&tensor, entry{std::move(loaded.owner), collapse(loaded.view)}).first;
  }
  recent_[0] = &*found;
  return found->second.elements;
}

void open_tensors::trim() {
  if (bytes_ > most_open_bytes || entries_.size() > most_open_tensors) *this = {};
}

struct lazy_tensor::node {
  enum class step : std::uint8_t { join, sum, reshape, permute, slice, pick };
  step kind;
  dims shape;
  std::vector<lazy_tensor> parts;
  int axis = 0;
  std::int64_t begin = 0;
  dims order;
  std::vector<std::int64_t> places;
};

lazy_tensor::lazy_tensor(node recipe) : node_(std::make_shared<const node>(std::move(recipe))) {}

lazy_tensor lazy_tensor::joined(std::vector<lazy_tensor> parts, int axis) {
  if (parts.size() == 1) return parts[0];
  dims shape = parts[0].shape();
  shape[axis] = 0;
  for (const lazy_tensor& part : parts) shape[axis] += part.shape()[axis];
  return lazy_tensor(node{node::step::join, shape, std::move(parts), axis});
}

lazy_tensor lazy_tensor::summed(std::vector<lazy_tensor> parts) {
  const dims shape = parts[0].shape();
  return lazy_tensor(node{node::step::sum, shape, std::move(parts)});
}

lazy_tensor lazy_tensor::reshaped(const dims& shape) const {
  if (shape == this->shape()) return *this;
  if (node_ && node_->kind == node::step::reshape) return node_->parts[0].reshaped(shape);
  return lazy_tensor(node{node::step::reshape, shape, {*this}});
}

lazy_tensor lazy_tensor::permuted(const dims& order) const {
  dims result;
  for (const std::int64_t axis : order) result.push_back(shape()[static_cast<int>(axis)]);
  return lazy_tensor(node{node::step::permute, result, {*this}, 0, 0, order});
}

lazy_tensor lazy_tensor::sliced(int axis, std::int64_t begin, std::int64_t end) const {
  if (end - begin == shape()[axis]) return *this;
  dims result = shape();
  result[axis] = end - begin;
  return lazy_tensor(node{node::step::slice, result, {*this}, axis, begin});
}

lazy_tensor lazy_tensor::picked(int axis, std::vector<std::int64_t> places) const {
  const auto skips = [](std::int64_t a, std::int64_t b) { return b != a + 1; };
  if (std::ranges::adjacent_find(places, skips) == places.end()) return sliced(axis, places.front(), places.back() + 1);
  dims result = shape();
  result[axis] = std::ssize(places);
  return lazy_tensor(node{node::step::pick, result, {*this}, axis, 0, {}, std::move(places)});
}

const dims& lazy_tensor::shape() const { return node_ ? node_->shape : stored_->shape; }

const lazy_tensor& lazy_tensor::descend(std::int64_t& flat) const {
  if (!node_ || node_->kind == node::step::sum) return *this;
  const node& self = *node_;
  const lazy_tensor* part = self.parts.data();
  if (self.kind == node::step::permute) {
    std::int64_t rest = flat;
    flat = 0;
    for (int axis = self.shape.size() - 1; axis >= 0; --axis) {
      flat += rest % self.shape[axis] * elements_after(part->shape(), static_cast<int>(self.order[axis]));
      rest /= self.shape[axis];
    }
  } else if (self.kind == node::step::pick) {
    const std::int64_t inner = elements_after(self.shape, self.axis);
    const std::int64_t place = flat / inner % self.shape[self.axis], outer = flat / inner / self.shape[self.axis];
    flat = (outer * part->shape()[self.axis] + self.places[place]) * inner + flat % inner;
  } else if (self.kind != node::step::reshape) {
    const std::int64_t inner = elements_after(self.shape, self.axis);
    const std::int64_t row = self.shape[self.axis] * inner;
    std::int64_t within = flat % row + self.begin * inner;
    for (; within >= part->shape()[self.axis] * inner; ++part) within -= part->shape()[self.axis] * inner;
    flat = flat / row * part->shape()[self.axis] * inner + within;
  }
  return part->descend(flat);
}

double lazy_tensor::at(std::int64_t flat, open_tensors& files) const {
  const lazy_tensor& holder = descend(flat);
  if (holder.stored_ != nullptr) {
    const layout& elements = files.open(*holder.stored_);
    return decode(elements.type, elements.code_at(flat));
  }
  double total = 0;
  for (const lazy_tensor& part : holder.node_->parts) total += part.at(flat, files);
  return total;
}

std::vector<double> lazy_tensor::first_values(std::int64_t count) const {
  std::vector<double> values(static_cast<std::size_t>(std::min(count, size())));
  cpu::decode(collapse(read().view), 0, std::ssize(values), values.data());
  return values;
}

const stored_tensor* lazy_tensor::source(std::int64_t flat) const { return descend(flat).stored_; }

loaded_tensor lazy_tensor::read() const {
  if (!node_) return stored_->read();
  const node& self = *node_;
  std::vector<loaded_tensor> parts(self.parts.size());
  std::ranges::transform(self.parts, parts.begin(), &lazy_tensor::read);
  if (self.kind == node::step::join) return join(parts, self.axis, self.shape);
  if (self.kind == node::step::sum) return add(parts);
  if (self.kind == node::step::reshape) return reshape(parts[0], self.shape);
  const auto& [view, owner] = parts[0];
  if (self.kind == node::step::permute) return {view.permute(self.order), owner};
  if (self.kind == node::step::slice)
    return {view.slice(self.axis, self.begin, self.begin + self.shape[self.axis]), owner};
  std::vector<loaded_tensor> picked(self.places.size(), parts[0]);
  for (std::size_t at = 0; at < picked.size(); ++at)
    picked[at].view = view.slice(self.axis, self.places[at], self.places[at] + 1);
  return join(picked, self.axis, self.shape);
}

}  // namespace kernelscope::diagnose::match
