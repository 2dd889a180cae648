// Cases that cut rows out of a batch. A tensor's batch axis is the one whose length follows the batch's size.

#include <algorithm>

#include "check/judge.hpp"
#include "check/trials.hpp"
#include "kernelscope/fill.hpp"

namespace kernelscope::checking {
namespace {

constexpr std::int64_t large_offset = std::int64_t{1} << 31;

/// Some rows of a batch.
struct batch_part {
  std::string size;
  std::int64_t first = 0, count = 0, total = 0;

  kernel_sizes sizes_from(kernel_sizes sizes) const {
    for (auto& [name, value] : sizes.values) {
      if (name == size) value = count;
    }
    return sizes;
  }

  /// `shape` is the tensor's when the batch has only these rows. A tensor without a batch axis is given whole.
  tensor_view of(const tensor_view& whole, const dims& shape) const {
    tensor_view part = whole;
    for (int axis = 0; axis < whole.rank() && whole.rank() == shape.size(); ++axis) {
      const std::int64_t per_row = whole.shape()[axis] / total;
      if (whole.shape()[axis] == shape[axis] || whole.shape()[axis] % total != 0) continue;
      part = whole.slice(axis, first * per_row, (first + count) * per_row);
      break;
    }
    if (part.shape() != shape) skip_case("{} is not the length of one axis of each tensor that follows it", size);
    return part;
  }
};

/// Copies of those rows, with the shapes of `like`.
tensor_list cut(const session& known, const tensor_list& whole, const batch_part& rows, const tensor_list& like) {
  tensor_list part = whole;
  for (std::size_t at = 0; at < part.size(); ++at) {
    part[at].values = known.copy(rows.of(whole[at].values.view, like[at].values.view.shape()));
  }
  return part;
}

/// These are the subject's last inputs afterwards.
case_inputs cut_inputs(const session& known, const test_case& which, const tensor_list& whole, const batch_part& rows) {
  case_inputs part = make_case_inputs(known, {rows.sizes_from(which.sizes)});
  part.tensors = cut(known, whole, rows, part.given);
  return part;
}

/// Whether the reference gives the last rows the same alone as in their batch, so that they can be checked alone.
bool has_independent_rows(const session& known, const test_case& which, const std::string& size) try {
  const std::int64_t total = which.sizes[size];
  if (total < 2) return false;
  const case_inputs inputs = make_case_inputs(known, which);
  const tensor_list whole = known.expected_for(inputs.tensors);
  const batch_part rows{size, total - total / 2, total / 2, total};
  const tensor_list part = known.expected_for(cut_inputs(known, which, inputs.tensors, rows).tensors);
  return std::ranges::equal(whole, part, [&](const subject_tensor& all, const subject_tensor& some) {
    const tensor_view& alone = some.values.view;
    if (alone.shape() == all.values.view.shape()) return false;
    const comparison found = compare(rows.of(all.values.view, alone.shape()), alone, tolerance::exact(), known.on);
    return found.nonfinite_count == 0 && found.relative_l2 < most_between_references;
  });
} catch (const outcome& ended) {
  if (ended.is == outcome::state::failed) throw;
  return false;
}

std::string find_batch(const session& known, const test_case& which) {
  for (const std::string& size : known.free_sizes) {
    const bool may_be = known.options.batch.empty() || known.options.batch == size;
    if (may_be && has_independent_rows(known, which, size)) return size;
  }
  skip_case("the reference's rows are not independent along any size");
}

/// The most elements that a tensor gains when the batch doubles.
std::int64_t growth_of(const session& known, const test_case& which, const batch_part& doubled) {
  const auto sizes_at = [&](const kernel_sizes& sizes) {
    tensor_list all = make_case_inputs(known, {sizes}).tensors;
    for (subject_tensor& output : known.expected_for(all)) all.push_back(std::move(output));
    return all;
  };
  const tensor_list once = sizes_at(which.sizes), twice = sizes_at(doubled.sizes_from(which.sizes));
  std::int64_t most = 1;
  for (std::size_t at = 0; at < once.size(); ++at) {
    most = std::max(most, twice[at].values.view.size() - once[at].values.view.size());
  }
  return most;
}

}  // namespace

outcome try_row_alone(const session& known, const test_case& which) {
  const std::string& size = known.options.batch;
  if (size.empty()) fail("check_kernel", "the case row_alone needs the name of the batch's size");
  const std::int64_t total = which.sizes[size];
  if (total < 2) skip_case("the batch has one row");
  const case_inputs inputs = make_case_inputs(known, which);
  const tensor_list whole = call_once(known, which, inputs, known.expected_for(inputs.tensors));
  bool has_compared = false;
  for (const batch_part& rows :
       {batch_part{size, 0, 1, total}, batch_part{size, total - 1, 1, total},
        batch_part{size, total - total / 2, total / 2, total}, batch_part{size, 1, total - 1, total}}) {
    const case_inputs some = cut_inputs(known, which, inputs.tensors, rows);
    const tensor_list part = call_once(known, which, some, known.expected_for(some.tensors));
    for (std::size_t at = 0; at < part.size(); ++at) {
      const tensor_view &all = whole[at].values.view, &alone = part[at].values.view;
      if (all.shape() == alone.shape()) continue;
      has_compared = true;
      const comparison found = compare(rows.of(all, alone.shape()), alone, tolerance::exact(), known.on);
      if (found.mismatch_count == 0) continue;
      throw failure("values",
                    formatted("{} has other bits in {} of {} elements, by up to {:.2g}, when rows {}..{} of {} "
                              "are a batch of their own.",
                              as_sentence(part[at].name), found.mismatch_count, found.count, found.max_absolute.error,
                              rows.first, rows.first + rows.count - 1, total));
    }
  }
  if (!has_compared) fail("check_kernel", "batch is \"{}\", and no output's shape follows that size", size);
  return outcome();
}

outcome try_many_rows(const session& known, const test_case& which) {
  const std::string size = find_batch(known, which);
  const std::int64_t count = which.sizes[size];
  // Whole multiples keep whatever the kernel needs the size to be divisible by.
  const std::int64_t total = (large_offset / growth_of(known, which, {size, 0, 2 * count}) + 2) * count;
  const kernel_sizes grown = batch_part{size, 0, total}.sizes_from(which.sizes);
  const std::uint64_t seed = seed_of(which, known.options.seed);
  const batch_part ends[] = {{size, total - count, count, total}, {size, 0, count, total}};

  // These are too large to copy, so they get no guard zones.
  const tensor_list small = known.make_inputs(which.sizes, seed).tensors,
                    whole = known.make_inputs(grown, seed).tensors;
  std::vector<tensor_list> parts;
  for (const batch_part& rows : ends) parts.push_back(cut(known, whole, rows, small));
  std::vector<held_view> passed;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    if (known.roles[at].is == tensor_role::use::overwritten) fill_poison(whole[at].values.view.writable(), known.on);
    passed.push_back(whole[at].values);
  }
  const subject_answer answer = known.subject.call_kernel(passed, known.on, {});
  check_refusal(known, answer);
  known.wait_for_kernel(known.on);
  const tensor_list outputs = known.outputs_of(whole, passed, answer.tensors, known.magnitudes.size());
  if (outputs.size() != known.magnitudes.size()) throw failure("outputs", "It gives another number of tensors.");

  known.make_inputs(which.sizes, seed);
  for (std::size_t end = 0; end < parts.size(); ++end) {
    const tensor_list expected = known.expected_for(parts[end]);
    tensor_list actual = outputs;
    for (std::size_t at = 0; at < actual.size(); ++at) {
      const tensor_view rows = ends[end].of(outputs[at].values.view, expected[at].values.view.shape());
      actual[at].values = known.copy(rows, rows.type(), expected[at].values.view.device());
      actual[at].name +=
          formatted(", in rows {}..{} of {}={},", ends[end].first, ends[end].first + count - 1, size, total);
    }
    judge_outputs(known, which, parts[end], expected, actual);
  }
  return outcome();
}

}  // namespace kernelscope::checking
