#include "kernelscope/buffer.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <vector>

#include "backend/gpu.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "kernelscope/convert.hpp"
#include "kernelscope/fill.hpp"

namespace kernelscope {
namespace {

constexpr std::size_t largest_padding = std::size_t{1} << 30;
constexpr std::size_t driver_alignment = 256;

gpu::memory_kind kind_of(memory where) {
  return where == memory::device ? gpu::memory_kind::device : gpu::memory_kind::pinned;
}

/// Guard zones hold the 16-bit words 0xFFF1 to 0xFFFE: NaN in every float of 16 bits or more, so that a stray read
/// shows in the result. Buffers take turns, or a kernel that copies past both of its ends would leave no mark.
unsigned char next_guard_mark() {
  static std::atomic<unsigned> buffers = 0;
  return static_cast<unsigned char>(0xF1 + buffers++ % 14);
}

/// `start` counts bytes from the first element.
std::vector<unsigned char> guard_pattern(unsigned char mark, std::int64_t start, std::int64_t bytes) {
  std::vector<unsigned char> pattern(bytes);
  for (std::int64_t i = 0; i < bytes; ++i) pattern[i] = (start + i) % 2 == 0 ? mark : 0xFF;
  return pattern;
}

tensor_view bytes_at(const tensor_view& elements, std::int64_t start, std::int64_t count) {
  auto* first = static_cast<unsigned char*>(const_cast<void*>(elements.data()));
  return view(first + start, {count}).on(elements.device());
}

/// Empty if the zone is as it was made.
std::string damage(const tensor_view& elements, unsigned char mark, std::int64_t start, std::int64_t bytes, stream on) {
  const std::vector<unsigned char> expected = guard_pattern(mark, start, bytes);
  std::vector<unsigned char> found(bytes);
  convert(bytes_at(elements, start, bytes), view(found).on(device::host()), on);
  if (found == expected) return "";
  const std::int64_t first = std::ranges::mismatch(found, expected).in1 - found.begin();
  const std::int64_t last = found.rend() - std::mismatch(found.rbegin(), found.rend(), expected.rbegin()).first - 1;
  const std::int64_t bits = info(elements.type()).bits;
  const auto element_of = [&](std::int64_t bit) { return (bit < 0 ? bit - bits + 1 : bit) / bits; };
  const std::int64_t from = element_of((start + first) * 8), to = element_of((start + last) * 8 + 7);
  const std::int64_t far_end = start < 0 ? first : bytes - 1 - last;
  return formatted("{}, at {}{}", start < 0 ? "before its start" : "past its end",
                   from == to ? formatted("element {}", from) : formatted("elements {} to {}", from, to),
                   far_end * 8 < std::max<std::int64_t>(bits, 8) ? " (and perhaps beyond the guard zone)" : "");
}

void write_guard(const tensor_view& elements, unsigned char mark, std::int64_t start, std::int64_t bytes, stream on) {
  const std::vector<unsigned char> pattern = guard_pattern(mark, start, bytes);
  convert(view(pattern).on(device::host()), bytes_at(elements, start, bytes), on);
}

std::uintptr_t aligned_up(std::uintptr_t place, std::size_t alignment) { return (place + alignment - 1) & -alignment; }

/// The bytes fit in from the first address that has the alignment.
void* allocate_with_room(memory where, std::size_t bytes, std::size_t alignment) {
  if (where != memory::host) {
    // Spare bytes at the end would hide an overrun from the sanitizers, so there are none unless alignment needs them.
    const std::size_t spare = alignment > driver_alignment ? alignment : 0;
    return gpu::allocate(kind_of(where), std::max<std::size_t>(bytes + spare, 1));
  }
  void* start = nullptr;
  if (posix_memalign(&start, alignment, std::max<std::size_t>(bytes, 1)) != 0) {
    fail("buffer", "cannot allocate {} bytes of host memory", bytes);
  }
  return start;
}

tensor_view placed_in(memory where, const tensor_view& elements) {
  // Pinned memory is left to be found out, so that operations wait for the stream that may be writing it.
  if (where == memory::pinned) return elements;
  return elements.on(where == memory::host ? device::host() : device::gpu(gpu::current_device()));
}

}  // namespace

struct buffer::block {
  memory where;
  std::int64_t guard_bytes;
  unsigned char guard_mark;
  void* start = nullptr;
};

void buffer::block_deleter::operator()(block* owned) const noexcept {
  if (owned->where == memory::host) {
    std::free(owned->start);
  } else if (owned->start != nullptr) {
    gpu::release(kind_of(owned->where), owned->start);
  }
  delete owned;
}

buffer::buffer(memory where, dtype type, const dims& shape, const buffer_options& options, stream on) {
  if (!std::has_single_bit(options.alignment) || std::max(options.alignment, options.guard_bytes) > largest_padding) {
    fail("buffer", "alignment {} and guard_bytes {}; expected a power of two for the alignment, and at most 2^30 each",
         options.alignment, options.guard_bytes);
  }
  const std::int64_t bytes = tensor_view(this, type, shape).size_bytes();
  const auto guard = static_cast<std::int64_t>(options.guard_bytes);
  const bool waits = where != memory::host && (options.poison || guard > 0);
  if (waits && gpu::is_capturing(on)) {
    fail("buffer", "the stream is being captured into a graph; expected poison and guard zones to be made before");
  }

  block_.reset(new block{where, guard, guard > 0 ? next_guard_mark() : static_cast<unsigned char>(0)});
  const std::size_t alignment = std::max<std::size_t>(options.alignment, sizeof(std::uint64_t));
  block_->start = allocate_with_room(where, aligned_up(guard, alignment) + bytes + guard, alignment);
  const std::uintptr_t first = aligned_up(reinterpret_cast<std::uintptr_t>(block_->start) + guard, alignment);
  view_ = placed_in(where, kernelscope::view(reinterpret_cast<void*>(first), type, shape));

  if (options.poison) fill_poison(view_, on);
  if (guard > 0) {
    write_guard(view_, block_->guard_mark, -guard, guard, on);
    write_guard(view_, block_->guard_mark, bytes, guard, on);
  }
  if (waits) gpu::synchronize(on);
}

buffer::buffer(memory where, const tensor_view& source, const buffer_options& options, stream on)
    : buffer(where, source.type(), source.shape(), options, on) {
  for (int axis = 0; axis < source.rank(); ++axis) name_axis(axis, source.axis_name(axis));
  if (where != memory::host && gpu::is_capturing(on)) {
    fail("buffer", "the stream is being captured into a graph, so there is no copy to wait for; use convert there");
  }
  convert(source, view_, on);
  if (where != memory::host) gpu::synchronize(on);
}

void buffer::expect_type(dtype type) const {
  if (block_ && type != view_.type() && info(view_.type()).bits >= 8) {
    fail("buffer", "asked for {} elements; expected {}", info(type).name, info(view_.type()).name);
  }
}

void buffer::check_guards(stream on) const {
  if (!block_ || block_->guard_bytes == 0) {
    fail("check_guards", "the buffer has no guard zones; expected one made with guard_bytes above 0");
  }
  const std::int64_t guard = block_->guard_bytes;
  const std::string before = damage(view_, block_->guard_mark, -guard, guard, on);
  const std::string after = damage(view_, block_->guard_mark, view_.size_bytes(), guard, on);
  if (before.empty() && after.empty()) return;
  fail("check_guards", "{} {} ({}) was written {}{}{}", to_string(view_.shape()), info(view_.type()).name,
       counted(view_.size(), "element"), before, before.empty() || after.empty() ? "" : ", and ", after);
}

}  // namespace kernelscope
