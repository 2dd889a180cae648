#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "trace/record/write_pool.hpp"

namespace kernelscope::recording {

/// Decides which tensors get a file of their own. For any thread.
class values_store {
 public:
  /// `metadata_bytes` is the most that the header of a file without tensors can take. The references must outlive this.
  values_store(const settings& chosen, const rank_folder& folder, std::uint64_t metadata_bytes)
      : chosen_(chosen), folder_(folder), metadata_bytes_(metadata_bytes), pool_(chosen.threads) {}

  /// Null if the values are to be held in memory. `text_bytes` is the length of the tensor's name and attributes.
  std::unique_ptr<values_file> create(std::uint64_t bytes, std::uint64_t text_bytes);
  write_pool& pool() { return pool_; }

  /// Of the trace's other files, for the budget.
  void count(std::uint64_t bytes) { used_bytes_ += bytes; }

 private:
  const settings& chosen_;
  const rank_folder& folder_;
  const std::uint64_t metadata_bytes_;
  std::atomic<std::uint64_t> used_bytes_ = 0, created_ = 0;
  write_pool pool_;
};

}  // namespace kernelscope::recording
