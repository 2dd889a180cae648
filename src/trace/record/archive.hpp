#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "trace/record/file_builder.hpp"
#include "trace/record/rank_folder.hpp"
#include "trace/record/troubles.hpp"
#include "trace/record/values_store.hpp"

namespace kernelscope::recording {

/// Turns records into the numbered files of one rank. It closes itself at the budget, at watch mode's alarm and when
/// the disk fails. For one thread at a time, apart from `store` and `folder`.
class archive {
 public:
  /// Throws if the folder cannot be had. The arguments must outlive it.
  archive(const settings& chosen, troubles& admitted);

  /// Does not throw.
  void write(std::vector<record> records);
  /// Writes a file that gives a reason, in case it turns out to be the last. Does not throw.
  void foretell_end(const std::string& reason);
  /// Writes the last file, if it still can. Only the first call counts.
  void close(const char* status, const std::string& reason);

  bool is_closed() const { return closed_; }
  /// Why it did not run to its end; empty if it did.
  const std::string& reason() const { return reason_; }
  std::int64_t recorded() const { return recorded_; }
  /// As of the last file.
  std::int64_t lost() const { return lost_; }
  const rank_folder& folder() const { return folder_; }
  values_store& store() { return store_; }

 private:
  struct history_file {
    std::int64_t number, entries;
    std::uint64_t bytes;
  };

  metadata about(const char* status) const;
  std::string stored_name(const trace_input& link) const;
  stored_links links_of(const point& origin) const;
  void append(record next, bool in_history);
  bool make_room(std::uint64_t bytes);
  void flush(const char* status);
  void write_file(std::size_t count, const char* status);
  /// Returns the file's size.
  std::uint64_t put(std::span<const file_entry> entries, const metadata& stated);
  void stop(const std::exception& failure);
  void forget_oldest_file();

  const settings& chosen_;
  troubles& troubles_;
  const std::string recording_;
  std::string reason_, alarm_;
  bool closed_ = false;
  std::int64_t recorded_ = 0, lost_ = 0;
  const rank_folder folder_;
  values_store store_;

  std::unordered_map<std::string, std::int64_t> occurrences_;
  std::vector<file_entry> pending_;
  std::uint64_t pending_bytes_ = 0, pending_attribute_bytes_ = 0;
  std::int64_t next_file_ = 1;
  /// What the budget must keep free, for the metadata of three files: the first, the one being filled and the last.
  std::uint64_t reserved_bytes_ = 0;
  std::uint64_t used_bytes_ = 0;
  std::deque<history_file> history_;
  std::int64_t history_entries_ = 0;
};

}  // namespace kernelscope::recording
