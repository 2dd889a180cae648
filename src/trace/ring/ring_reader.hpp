#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "backend/ring/protocol.hpp"
#include "trace/record/point_table.hpp"
#include "trace/record/stripe_queue.hpp"
#include "trace/record/troubles.hpp"
#include "trace/record/values_store.hpp"

namespace kernelscope::recording {

/// The host's end of a ring: it puts chunks and digests together into records. It never calls the driver, so it
/// goes on while the driver is busy, and after the GPU has faulted. For one thread at a time.
class ring_reader {
 public:
  using sink = std::function<void(record)>;

  /// Large tensors go into files of `store`, if there is one.
  ring_reader(ring::mailbox& memory, std::uint64_t capacity, std::uint64_t key, point_table& points, troubles& admitted,
              values_store* store = nullptr)
      : memory_(memory), capacity_(capacity), key_(key), points_(points), troubles_(admitted), store_(store) {
    if (store != nullptr) stripes_.emplace(store->pool());
  }

  /// Reads up to the first record that is not yet whole, or at least once round, and delivers every tensor that is then
  /// whole. Returns whether it read any.
  bool drain(const sink& deliver);

  /// For the end of a trace whose kernels may have died: reads on past the records that they left unfinished.
  void salvage(const sink& deliver);

  /// Counts the tensors of which only a part arrived as lost.
  void abandon_unfinished();

  /// Tells kernels not to wait for room any more.
  void stop();

  std::int64_t replayed_steps() const;

 private:
  /// One passage of which some parts have arrived.
  struct assembly {
    std::uint64_t point;
    record result;
    std::vector<bool> chunks, digests;
    std::uint64_t missing = 0;
    bool failed = false;
    /// Of its latest record.
    std::uint64_t position = 0;

    bool has(const ring::header& fields) const;
  };

  /// Reads the record at the current position, if it is whole.
  bool read_one();
  void assemble(const ring::line& head, const unsigned char* payload);
  void expect_values(assembly& open, std::uint64_t chunk_bytes);
  void take(assembly& open, const ring::line& head, const unsigned char* payload);
  /// The position before which nothing is needed in the ring any more.
  std::uint64_t written_up_to();
  void deliver_before(std::uint64_t position, const sink& deliver);

  ring::mailbox& memory_;
  const std::uint64_t capacity_, key_;
  point_table& points_;
  troubles& troubles_;
  values_store* const store_;
  std::uint64_t position_ = 0;
  /// Of all the records so far that went into files.
  std::uint64_t stored_bytes_ = 0;
  /// In the order in which their last parts arrived.
  std::deque<assembly> finished_;
  /// By point and step. There are several of one only while copies of a graph run at once.
  std::multimap<std::pair<std::uint64_t, std::int64_t>, assembly> unfinished_;
  /// Chunks stay in the ring until they are written. Last, so that it is destroyed before their files.
  std::optional<stripe_queue> stripes_;
};

}  // namespace kernelscope::recording
