#pragma once

#include <numeric>
#include <unordered_map>

#include "core/layout.hpp"
#include "kernelscope/load.hpp"

namespace kernelscope::diagnose::match {

inline std::int64_t elements_after(const dims& shape, int axis) {
  return std::reduce(shape.begin() + axis + 1, shape.end(), std::int64_t{1}, std::multiplies());
}

/// Keeps tensors open between samples, since a read may inflate or dequantise a whole tensor. For one thread.
class open_tensors {
 public:
  const layout& open(const stored_tensor& tensor);
  /// Closes everything if much is open. Call it between tensors: within one, it would read the same data many times.
  void trim();

 private:
  struct entry {
    std::shared_ptr<const void> owner;
    layout elements;
  };
  std::unordered_map<const stored_tensor*, entry> entries_;
  std::pair<const stored_tensor* const, entry>* recent_[2] = {};
  std::int64_t bytes_ = 0;
};

/// A recipe for a tensor, from stored ones. Single elements are cheap, so a layout can be tried without building it.
class lazy_tensor {
 public:
  explicit lazy_tensor(const stored_tensor& stored) : stored_(&stored) {}
  /// The parts' shapes may differ only along `axis`.
  static lazy_tensor joined(std::vector<lazy_tensor> parts, int axis);
  static lazy_tensor summed(std::vector<lazy_tensor> parts);
  [[nodiscard]] lazy_tensor reshaped(const dims& shape) const;
  [[nodiscard]] lazy_tensor permuted(const dims& order) const;
  [[nodiscard]] lazy_tensor sliced(int axis, std::int64_t begin, std::int64_t end) const;
  /// There is at least one place.
  [[nodiscard]] lazy_tensor picked(int axis, std::vector<std::int64_t> places) const;

  const dims& shape() const;
  std::int64_t size() const { return element_count(shape()); }

  double at(std::int64_t flat, open_tensors& files) const;
  /// Up to `count` elements, in row-major order.
  std::vector<double> first_values(std::int64_t count) const;
  /// The stored tensor that an element comes from. Null for an element of a sum.
  const stored_tensor* source(std::int64_t flat) const;
  int rank_at(std::int64_t flat) const { return source(flat)->rank.value_or(0); }
  /// Copies only where strides cannot express the recipe. Safe to call from several threads.
  loaded_tensor read() const;

 private:
  struct node;
  explicit lazy_tensor(node recipe);
  /// The stored tensor or sum that holds an element. Makes `flat` an index into it.
  const lazy_tensor& descend(std::int64_t& flat) const;

  /// One of the two is null.
  const stored_tensor* stored_ = nullptr;
  std::shared_ptr<const node> node_;
};

}  // namespace kernelscope::diagnose::match
