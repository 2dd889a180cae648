#pragma once

#include <cstdint>

#include "kernelscope/detail/host_device.hpp"

namespace kernelscope {

/// Selects threads by flat ids: `thread_filter().block(3).threads(0, 4)`. A thread must meet every condition, and a
/// range does not include its end. Warps and threads are numbered within their block.
class thread_filter {
 public:
  KS_HOST_DEVICE constexpr thread_filter blocks(std::uint64_t begin, std::uint64_t end) const {
    return with(&thread_filter::blocks_, begin, end);
  }
  KS_HOST_DEVICE constexpr thread_filter warps(std::uint64_t begin, std::uint64_t end) const {
    return with(&thread_filter::warps_, begin, end);
  }
  KS_HOST_DEVICE constexpr thread_filter threads(std::uint64_t begin, std::uint64_t end) const {
    return with(&thread_filter::threads_, begin, end);
  }

  KS_HOST_DEVICE constexpr thread_filter block(std::uint64_t id) const { return blocks(id, id + 1); }
  KS_HOST_DEVICE constexpr thread_filter warp(std::uint64_t id) const { return warps(id, id + 1); }
  KS_HOST_DEVICE constexpr thread_filter thread(std::uint64_t id) const { return threads(id, id + 1); }

  KS_HOST_DEVICE constexpr bool selects(std::uint64_t block_id, int warp_id, int thread_id) const {
    return selects_block(block_id) && warps_.holds(warp_id) && threads_.holds(thread_id);
  }
  KS_HOST_DEVICE constexpr bool selects_block(std::uint64_t block_id) const { return blocks_.holds(block_id); }

 private:
  struct range {
    std::uint64_t begin = 0, end = UINT64_MAX;
    KS_HOST_DEVICE constexpr bool holds(std::uint64_t id) const { return id >= begin && id < end; }
  };

  KS_HOST_DEVICE constexpr thread_filter with(range thread_filter::* member, std::uint64_t begin,
                                              std::uint64_t end) const {
    thread_filter result = *this;
    result.*member = {begin, end};
    return result;
  }

  range blocks_, warps_, threads_;
};

}  // namespace kernelscope
