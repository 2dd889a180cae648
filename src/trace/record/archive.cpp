#include "trace/record/archive.hpp"

#include <algorithm>
#include <chrono>
#include <random>

#include "core/format.hpp"
#include "io/json.hpp"

namespace kernelscope::recording {
namespace {

namespace metadata_key = io::trace_metadata;

/// Small enough for a header of the longest names to stay under the format's limit.
constexpr std::size_t most_entries = 1024, most_attribute_bytes = 16 << 20;
/// Of a file's own metadata, apart from the user's choices: the notes and the reason at their longest.
constexpr std::uint64_t most_metadata_bytes = 4 << 10;
/// A control character takes seven bytes once it has been escaped twice. The eighth is for the punctuation.
constexpr std::uint64_t most_escaped_notes = 8 * troubles::most_notes * troubles::longest_note;

std::string random_identifier() {
  std::random_device random;
  return formatted("{:08x}{:08x}", random(), random());
}

std::string cause_of(const std::exception& failure) {
  const std::string_view text = failure.what(), operation = "trace: ";
  return std::string(text.substr(text.starts_with(operation) ? operation.size() : 0));
}

/// Leaves values only in a record that raises the alarm, and drops what follows it. A device keeps the values of one
/// tensor only, and with several streams an alarm without values may arrive just before that one.
void end_at_alarm(std::vector<record>& records, double limit) {
  std::optional<std::size_t> end;
  for (std::size_t i = 0; i < records.size(); ++i) {
    record& next = records[i];
    // A graph that was captured in full mode still sends values.
    if (!next.digest) next.digest = digest_of(next.view(), next.stated_rows);
    if (!next.digest->raises_alarm(is_floating(next.origin->type), limit)) {
      next.values.reset();
    } else if (!end || next.values) {
      end = i + 1;
      if (next.values) break;
    }
  }
  if (end) records.resize(*end);
}

}  // namespace

archive::archive(const settings& chosen, troubles& admitted)
    : chosen_(chosen),
      troubles_(admitted),
      recording_(random_identifier()),
      folder_(chosen, file_image({}, about(io::trace_status::open)).pieces().front()),
      store_(chosen, folder_, file_image({}, about(io::trace_status::open)).size() + most_escaped_notes) {
  reserved_bytes_ = 3 * file_image({}, about(io::trace_status::open)).size() + 2 * most_metadata_bytes;
}

metadata archive::about(const char* status) const {
  metadata result = chosen_.stated;
  result.emplace(metadata_key::format, io::trace_format_version);
  result[metadata_key::recording] = recording_;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  result[metadata_key::time] = std::to_string(std::chrono::duration_cast<std::chrono::milliseconds>(now).count());
  result[metadata_key::status] = status;
  result[metadata_key::recorded] = std::to_string(recorded_);
  if (chosen_.place.world_size) result[metadata_key::world_size] = std::to_string(*chosen_.place.world_size);
  if (chosen_.watch) result[metadata_key::mode] = io::watch_mode;
  if (!reason_.empty()) result[metadata_key::reason] = reason_;
  if (lost_ > 0) result[metadata_key::lost] = std::to_string(lost_);
  if (const std::vector<std::string> notes = troubles_.notes(); !notes.empty()) {
    result[metadata_key::notes] = io::json_strings(notes);
  }
  return result;
}

void archive::write(std::vector<record> records) {
  try {
    if (chosen_.watch) end_at_alarm(records, chosen_.limit);
    for (std::int64_t i = 0, last = std::ssize(records) - 1; i <= last && !closed_; ++i) {
      append(std::move(records[i]), !chosen_.watch || last - i <= chosen_.history);
    }
    if (!alarm_.empty()) close(io::trace_status::stopped, "");
    if (!closed_ && (!pending_.empty() || troubles_.lost() != lost_) && make_room(0)) flush(io::trace_status::open);
  } catch (const std::exception& failure) {
    stop(failure);
  }
}

void archive::foretell_end(const std::string& reason) {
  if (closed_) return;
  try {
    reason_ = reason;
    if (make_room(0)) flush(io::trace_status::open);
    reason_.clear();
  } catch (const std::exception& failure) {
    stop(failure);
  }
}

void archive::stop(const std::exception& failure) {
  recorded_ -= std::ssize(pending_);
  pending_.clear();
  close(io::trace_status::stopped, cause_of(failure));
}

std::string archive::stored_name(const trace_input& link) const {
  const auto count = occurrences_.find(link.name);
  if (count == occurrences_.end()) return link.name;
  // No tensor has the number 0, so a link to one before the first is not mistaken for another.
  return io::numbered_name(link.name, std::max<std::int64_t>(count->second - link.earlier, 0));
}

stored_links archive::links_of(const point& origin) const {
  // A mask and positions have tokens too, and so name themselves.
  const auto latest = [&](const std::string& name) { return stored_name({name, name == origin.name ? -1 : 0}); };
  stored_links links{.inputs = {}, .mask = latest(origin.mask), .positions = latest(origin.positions)};
  for (const trace_input& input : origin.inputs) links.inputs.push_back(stored_name(input));
  return links;
}

void archive::append(record next, bool in_history) {
  const point& origin = *next.origin;
  const stored_links links = links_of(origin);
  const std::int64_t occurrence = ++occurrences_[origin.name];
  if (next.stated_rows < 0 || next.stated_rows > origin.rows()) {
    troubles_.note(formatted("the count of valid rows of {} was outside 0 to {}, so all rows were taken as valid",
                             origin.name, origin.rows()));
  }
  const std::optional<alarm> found = chosen_.watch ? find_alarm(next, chosen_.limit) : std::nullopt;
  if (!in_history && !found) {
    ++recorded_;
    return;
  }
  file_entry entry(std::move(next), io::numbered_name(origin.name, occurrence), links, found);
  if (found && alarm_.empty()) {
    alarm_ = describe(*found, entry.content, entry.stored.name, chosen_.place.rank, chosen_.limit);
  }
  if (found && entry.content.values && !make_room(entry.most_bytes())) {
    alarm_ += formatted("; the budget of {} bytes has no room for its values", chosen_.budget);
    entry.content.values.reset();
    entry = file_entry(std::move(entry.content), entry.stored.name, links, found);
  }
  if (!make_room(entry.most_bytes())) {
    return close(io::trace_status::stopped,
                 formatted("the budget of {} bytes has no room for {}", chosen_.budget, entry.stored.name));
  }
  const bool has_own_file = entry.content.file != nullptr;
  if (has_own_file && !pending_.empty()) flush(io::trace_status::open);
  pending_bytes_ += entry.most_bytes();
  pending_attribute_bytes_ += entry.attributes.size();
  pending_.push_back(std::move(entry));
  ++recorded_;
  if (has_own_file) flush(io::trace_status::open);
}

bool archive::make_room(std::uint64_t bytes) {
  const auto fits = [&] { return reserved_bytes_ + used_bytes_ + pending_bytes_ + bytes <= chosen_.budget; };
  // Sizes are overestimated until they are written.
  const bool is_full = pending_.size() == most_entries || pending_attribute_bytes_ > most_attribute_bytes;
  if (!pending_.empty() && (is_full || !fits())) flush(io::trace_status::open);
  while (!fits() && history_.size() > 1) forget_oldest_file();
  return fits();
}

void archive::flush(const char* status) {
  std::size_t count = pending_.size();
  do {
    count = std::min(count, pending_.size());
    try {
      write_file(count, count == pending_.size() ? status : io::trace_status::open);
    } catch (const error&) {
      // The disk may have room for fewer. It must keep some for the last file, which says why the trace ends.
      if (count <= 1) throw;
      folder_.reserve(2 * most_metadata_bytes);
      count /= 2;
    }
  } while (!pending_.empty());
  pending_bytes_ = pending_attribute_bytes_ = 0;
}

void archive::write_file(std::size_t count, const char* status) {
  const auto entries = static_cast<std::int64_t>(count);
  lost_ = troubles_.lost();
  metadata stated = about(status);
  stated[metadata_key::recorded] = std::to_string(recorded_ - (std::ssize(pending_) - entries));
  const std::uint64_t bytes = put(std::span(pending_).first(count), stated);
  pending_.erase(pending_.begin(), pending_.begin() + entries);
  used_bytes_ += bytes;
  if (chosen_.watch) {
    history_.push_back({next_file_, entries, bytes});
    history_entries_ += entries;
    while (history_entries_ - history_.front().entries > chosen_.history) forget_oldest_file();
  }
  ++next_file_;
}

std::uint64_t archive::put(std::span<const file_entry> entries, const metadata& stated) {
  if (!entries.empty() && entries[0].content.file) {
    values_file& own = *entries[0].content.file;
    own.publish(next_file_, file_image(entries, stated, own.header_room()).pieces().front());
    return own.size();
  }
  const file_image image(entries, stated);
  folder_.write(next_file_, image.pieces());
  store_.count(image.size());
  return image.size();
}

void archive::forget_oldest_file() {
  folder_.remove(history_.front().number);
  used_bytes_ -= history_.front().bytes;
  history_entries_ -= history_.front().entries;
  history_.pop_front();
}

void archive::close(const char* status, const std::string& reason) {
  if (closed_) return;
  closed_ = true;
  reason_ = alarm_ + (alarm_.empty() || reason.empty() ? "" : "; ") + reason;
  try {
    folder_.free_reserve();
    flush(status);
  } catch (const std::exception& failure) {
    if (reason_.empty() || !pending_.empty()) reason_ += (reason_.empty() ? "" : "; ") + cause_of(failure);
    recorded_ -= std::ssize(pending_);
    pending_.clear();
    try {
      folder_.free_reserve();
      flush(io::trace_status::stopped);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the file before says "open", so it is cut short
    }
  }
  folder_.free_reserve();
  folder_.unlock();
}

}  // namespace kernelscope::recording
