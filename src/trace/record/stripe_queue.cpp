#include "trace/record/stripe_queue.hpp"

#include <algorithm>

namespace kernelscope::recording {

stripe_queue::~stripe_queue() {
  for (const stripe& each : stripes_) {
    if (each.is_started) pool_.wait_for(each.task);
  }
}

void stripe_queue::add(std::uint64_t position, values_file& file, values_piece piece) {
  while (piece.bytes > 0) {
    const auto [begin, end] = file.stripe_around(piece.offset);
    const auto found = unfinished_.try_emplace({&file, begin}, unfinished_stripe{end - begin}).first;
    unfinished_stripe& open = found->second;
    if (open.gathering == nullptr) {
      open.gathering = &stripes_.emplace_back();
      open.gathering->position = position;
      open.gathering->task.file = &file;
    }
    const std::uint64_t bytes = std::min(piece.bytes, end - piece.offset);
    open.gathering->task.pieces.push_back({piece.offset, piece.data, bytes});
    piece = {piece.offset + bytes, piece.data + bytes, piece.bytes - bytes};
    open.missing_bytes -= bytes;
    if (open.missing_bytes > 0) continue;
    start(open);
    unfinished_.erase(found);
  }
}

void stripe_queue::start(unfinished_stripe& next) {
  stripe& started = *std::exchange(next.gathering, nullptr);
  std::ranges::sort(started.task.pieces, {}, &values_piece::offset);
  pool_.add(started.task);
  started.is_started = true;
}

std::optional<std::uint64_t> stripe_queue::oldest_unwritten() {
  while (!stripes_.empty() && stripes_.front().task.is_done) stripes_.pop_front();
  if (stripes_.empty()) return std::nullopt;
  return stripes_.front().position;
}

void stripe_queue::write_oldest() {
  const stripe& oldest = stripes_.front();
  if (!oldest.is_started) {
    const values_file* file = oldest.task.file;
    start(unfinished_.at({file, file->stripe_around(oldest.task.pieces.front().offset).first}));
  }
  pool_.wait_for(oldest.task);
}

void stripe_queue::write_all() {
  while (oldest_unwritten()) write_oldest();
}

}  // namespace kernelscope::recording
