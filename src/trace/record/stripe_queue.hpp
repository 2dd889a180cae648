#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "trace/record/write_pool.hpp"

namespace kernelscope::recording {

/// Gathers pieces into stripes, and has each written as soon as it is whole. A part of a stripe is written only when
/// the owner of the memory cannot wait, as it leaves the page cache with small pages. For one thread at a time.
class stripe_queue {
 public:
  explicit stripe_queue(write_pool& pool) : pool_(pool) {}
  ~stripe_queue();
  stripe_queue(const stripe_queue&) = delete;
  stripe_queue& operator=(const stripe_queue&) = delete;

  /// `position` is the caller's name for the piece, and never falls. The file and the data are needed until
  /// `oldest_unwritten` has passed it.
  void add(std::uint64_t position, values_file& file, values_piece piece);

  /// The position of the first piece that is still needed.
  std::optional<std::uint64_t> oldest_unwritten();
  /// Waits until that piece has been written.
  void write_oldest();
  void write_all();

 private:
  struct stripe {
    std::uint64_t position = 0;
    write_task task{};
    bool is_started = false;
  };
  struct unfinished_stripe {
    std::uint64_t missing_bytes = 0;
    /// Null unless it has pieces that have not been started.
    stripe* gathering = nullptr;
  };

  void start(unfinished_stripe& next);

  write_pool& pool_;
  std::deque<stripe> stripes_;
  /// By file and offset.
  std::map<std::pair<const values_file*, std::uint64_t>, unfinished_stripe> unfinished_;
};

}  // namespace kernelscope::recording
