#pragma once

#include <cstdint>
#include <memory>

#include "io/mapping.hpp"
#include "kernelscope/load.hpp"

namespace kernelscope::diagnose {

/// Lets go of the mapped pages of tensors that have been read. Otherwise whole traces count as the process's memory,
/// and one thread unmaps them at the end. Neighbours in a file go together, since one system call costs as much as
/// reading a small tensor.
class finished_pages {
 public:
  finished_pages() = default;
  finished_pages(const finished_pages&) = delete;
  finished_pages& operator=(const finished_pages&) = delete;
  ~finished_pages() { release(); }

  void add(const loaded_tensor& tensor) {
    if (!tensor.view.is_contiguous()) return;
    const auto* const begin = static_cast<const char*>(tensor.view.data());
    if (begin != end_ || tensor.owner != owner_) {
      release();
      owner_ = tensor.owner;
      begin_ = begin;
    }
    end_ = begin + tensor.view.size_bytes();
  }

 private:
  void release() const { io::release_pages({begin_, end_}); }

  std::shared_ptr<const void> owner_;
  const char *begin_ = nullptr, *end_ = nullptr;
};

}  // namespace kernelscope::diagnose
