#include "backend/sweep/sweeper.hpp"

#include <algorithm>
#include <optional>

#include "backend/gpu/sweep_kernels.cuh"
#include "backend/gpu/work_buffer.hpp"

namespace kernelscope::gpu {
namespace {

using sweep::moments;
using sweep::slicing;

/// Enough to fill a large card twice over. They bound the memory for the sums of parts, at 15 MB.
constexpr std::int64_t threads_wanted = 1 << 18, warps_wanted = threads_wanted / shuffle_width;
constexpr int byte_codes = 256;

template <class Kernel, class... Arguments>
void launch_sweep(Kernel kernel, std::int64_t threads, stream on, const Arguments&... arguments) {
  kernel<<<static_cast<unsigned>(ceil_div(threads, sweep_threads)), sweep_threads, 0, native(on)>>>(arguments...);
  check_launch("launching a sweep");
}

std::optional<matrix_side> as_matrix(const layout& values, std::int64_t columns, const float* table) {
  const std::int64_t bytes = values.bits / 8;
  const bool has_quick_way =
      values.bits == 8 || values.type == dtype::f16 || values.type == dtype::bf16 || values.type == dtype::f32;
  if (!has_quick_way || reinterpret_cast<std::uintptr_t>(values.data) % bytes != 0) return std::nullopt;
  if (values.rank > 2 || (values.rank == 2 && values.shape[1] != columns)) return std::nullopt;
  const std::int64_t column_step = values.strides[values.rank - 1] * bytes;
  const std::int64_t row_step = values.rank == 2 ? values.strides[0] * bytes : columns * column_step;
  // A warp's step along a row must fit an int too.
  if (std::max(std::abs(row_step), std::abs(column_step) * shuffle_width) > INT32_MAX) return std::nullopt;
  return matrix_side{values.data, static_cast<int>(row_step), static_cast<int>(column_step), values.bits, values.type,
                     table};
}

class device_sweeper final : public sweep::sweeper {
 public:
  device_sweeper(const sweep::weighed_pair& pair, int device, stream on) : scope_(device), on_(on) {
    std::vector<float> tables(pair.squared_columns, pair.squared_columns + pair.columns);
    for (const dtype type : {pair.reference.type, pair.run.type}) {
      for (int code = 0; code < byte_codes; ++code) {
        tables.push_back(info(type).bits == 8 ? static_cast<float>(decode(type, code)) : 0);
      }
    }
    input_.pair = pair;
    input_.pair.squared_columns = tables_.upload(tables.data(), tables.size(), on_);
    input_.pair.summaries = summaries_.room_for<sweep::row_summary>(pair.rows);
    // Growing would take longer than most sweeps.
    sums_.room_for<moments>(std::clamp(pair.size / sweep_batch, warps_wanted, threads_wanted));

    const float* const values = input_.pair.squared_columns + pair.columns;
    const std::optional<matrix_side> x = as_matrix(pair.reference, pair.columns, values);
    const std::optional<matrix_side> y = as_matrix(pair.run, pair.columns, values + byte_codes);
    input_.is_matrix = x && y && !pair.is_wide;
    input_.x = x.value_or(matrix_side{});
    input_.y = y.value_or(matrix_side{});
  }

  sweep::profile survey(const std::vector<slicing>& cuts, const sweep::peak_grid& cells) override {
    select({});
    sweep::profile result;
    const std::int64_t parts = std::min(warps_wanted, input_.pair.rows);
    launch_sweep(summarise_rows_kernel, parts * shuffle_width, on_, input_, parts,
                 sums_.room_for<sweep::value_sums>(parts));
    result.values = joined<sweep::value_sums>(1, parts).front();

    const std::vector<atomic_word> no_peaks(cells.cell_count());
    const peak_adder peaks{cells, extras_.upload(no_peaks.data(), no_peaks.size(), on_)};
    std::vector<moments> columns = sum_columns(peaks);
    result.peaks = extras_.download<std::uint64_t>(no_peaks.size(), on_);
    result.sums.slices.resize(cuts.size());
    result.sums.all = sum_of(columns);
    derive_slices(std::move(columns), slicing::into_columns(input_.pair.columns), cuts, result.sums);
    complete(moment_adder{}, cuts, result.sums);
    return result;
  }

  sweep::tally<moments> sum_slices(const sweep::selection& among, const std::vector<slicing>& cuts) override {
    select(among);
    if (cuts.empty()) return {sum_rows(moment_adder{}, {}).front(), {}};
    sweep::tally<moments> result{{}, std::vector<std::vector<moments>>(cuts.size())};
    complete(moment_adder{}, cuts, result);
    return result;
  }

  std::vector<moments> sum_blocks(const sweep::block_grid& blocks) override {
    select({});
    return sum_groups(moment_adder{}, blocks, blocks.count());
  }

  sweep::marked locate(const sweep::mark& wanted, const sweep::selection& among,
                       const std::vector<slicing>& cuts) override {
    select(among);
    const marked_ends none;
    const mark_adder marks{wanted, poison_code(input_.pair.run.type), extras_.upload(&none, 1, on_)};
    sweep::marked result{{0, std::vector<std::vector<std::int64_t>>(cuts.size())}};
    // A sweep along the rows comes first. It may leave little for the other cuts to find out.
    const auto takes_whole_rows = [&](const slicing& cut) { return cut.inner % input_.pair.columns == 0; };
    const auto by_rows = std::find_if(cuts.rbegin(), cuts.rend(), takes_whole_rows);
    result.counts.all =
        by_rows == cuts.rend() ? sum_rows(marks, {}).front() : add_cut(marks, *by_rows, cuts, result.counts);
    if (result.counts.all > 0) {
      const marked_ends ends = extras_.download<marked_ends>(1, on_).front();
      result.first = static_cast<std::int64_t>(~ends.complement_of_first);
      result.last = static_cast<std::int64_t>(ends.after_last) - 1;
      swept_rows_.first = result.first / input_.pair.columns;
      swept_rows_.count = result.last / input_.pair.columns + 1 - swept_rows_.first;
    }
    const bool is_even = result.counts.all == 0 || result.counts.all == input_.pair.size;
    for (std::size_t i = 0; i < cuts.size() && is_even; ++i) {
      result.counts.slices[i].assign(cuts[i].length, result.counts.all / cuts[i].length);
    }
    complete(marks, cuts, result.counts);
    return result;
  }

  std::vector<sweep::picked_element> pick(const std::vector<std::int64_t>& flats) override {
    // These blocks stay pinned for good.
    constexpr std::size_t batch = 1 << 14;
    const scratch places(batch * sizeof(std::int64_t)), results(batch * sizeof(sweep::picked_element));
    sweep::picked_element* const found = results.data<sweep::picked_element>();
    std::vector<sweep::picked_element> picked;
    picked.reserve(flats.size());
    while (picked.size() < flats.size()) {
      const auto count = static_cast<std::int64_t>(std::min(batch, flats.size() - picked.size()));
      std::copy_n(flats.data() + picked.size(), count, places.data<std::int64_t>());
      launch_sweep(pick_elements_kernel, count, on_, input_.pair, places.data<std::int64_t>(), count, found);
      synchronize(on_);
      picked.insert(picked.end(), found, found + count);
    }
    return picked;
  }

 private:
  void add_up(const sweep::any_term& term, const sweep::selection& among, void* result) override {
    select(among);
    std::visit([&](auto each) { add_up_term(each, result); }, term);
  }

  template <class Term>
  void add_up_term(Term term, void* result) {
    if constexpr (std::is_same_v<Term, sweep::move_term>) {
      sweep::element_move& move = term.move;
      if (move.order != nullptr) move.order = block_order_.upload(move.order, move.length / move.amount, on_);
    }
    term_adder<Term> adder;
    if constexpr (Term::needs == sweep::reads::anything) {
      adder.term = extras_.upload(&term, 1, on_);
    } else {
      adder.term = term;
    }
    *static_cast<typename Term::result*>(result) += sum_rows(adder, {}).front().value;
  }

  void select(const sweep::selection& among) {
    input_.states = nullptr;
    swept_rows_ = {0, input_.pair.rows};
    const sweep::host_selector chosen(among, input_.pair.columns);
    const sweep::selector::state of_all = chosen.rule().state_of(0, input_.pair.size);
    if (among.above < 0 && of_all != 0 && chosen.rule().takes_all(of_all)) return;
    input_.among = chosen.rule();
    input_.among.flags = flags_.upload(chosen.flags().data(), chosen.flags().size(), on_);
    sweep::selector::state* const states = states_.room_for<sweep::selector::state>(input_.pair.rows);
    launch_sweep(select_rows_kernel, input_.pair.rows, on_, input_, states);
    input_.states = states;
  }

  template <class Sum>
  static Sum sum_of(const std::vector<Sum>& sums) {
    Sum all{};
    for (const Sum& each : sums) all += each;
    return all;
  }

  /// The sums of the groups, from those of their parts.
  template <class Sum>
  std::vector<Sum> joined(std::int64_t count, std::int64_t parts) {
    if (parts > 1) {
      launch_sweep(join_parts_kernel<Sum>, count * shuffle_width, on_, count, parts,
                   sums_.room_for<Sum>(count * parts));
    }
    return sums_.download<Sum>(count, on_);
  }

  /// The cut counts in rows.
  template <class Adder, class Sum = decltype(Adder::sum)>
  std::vector<Sum> sum_rows(const Adder& adder, const slicing& cut) {
    const std::int64_t parts = std::clamp<std::int64_t>(warps_wanted / cut.length, 1, input_.pair.rows / cut.length);
    launch_sweep(add_rows_kernel<Adder, Sum>, cut.length * parts * shuffle_width, on_, input_, adder, cut, parts,
                 sums_.room_for<Sum>(cut.length * parts));
    return joined<Sum>(cut.length, parts);
  }

  template <class Adder, class Sum = decltype(Adder::sum)>
  std::vector<Sum> sum_columns(const Adder& adder) {
    const std::int64_t columns = input_.pair.columns, most_parts = ceil_div(swept_rows_.count, sweep_batch);
    const std::int64_t parts = std::clamp<std::int64_t>(threads_wanted / columns, 1, most_parts);
    launch_sweep(add_columns_kernel<Adder, Sum>, columns * parts, on_, input_, adder, swept_rows_, parts,
                 sums_.room_for<Sum>(columns * parts));
    return joined<Sum>(columns, parts);
  }

  template <class Adder, class Groups, class Sum = decltype(Adder::sum)>
  std::vector<Sum> sum_groups(const Adder& adder, const Groups& groups, std::int64_t count) {
    const std::int64_t parts = std::max<std::int64_t>(warps_wanted / count, 1);
    launch_sweep(add_groups_kernel<Adder, Groups, Sum>, count * parts * shuffle_width, on_, input_, adder, groups,
                 count, parts, sums_.room_for<Sum>(count * parts));
    return joined<Sum>(count, parts);
  }

  /// Fills in the cuts that have no sums yet, and follow from a finer one.
  template <class Sum>
  static void derive_slices(std::vector<Sum> sums, const slicing& finer, const std::vector<slicing>& cuts,
                            sweep::tally<Sum>& into) {
    std::vector<Sum>* same = nullptr;
    for (std::size_t i = 0; i < cuts.size(); ++i) {
      if (!into.slices[i].empty() || !cuts[i].follows_from(finer)) continue;
      if (cuts[i].length == finer.length && same == nullptr) {
        same = &into.slices[i];
      } else {
        into.slices[i] = join_slices(sums, finer, cuts[i]);
      }
    }
    if (same != nullptr) *same = std::move(sums);
  }

  /// A cut that this one follows from, and as many others as one sweep can serve.
  slicing finer_than(const slicing& cut) const {
    // More sums than this take longer on the host than another sweep does.
    constexpr std::int64_t most_slices = 1 << 15;
    const slicing columns = slicing::into_columns(input_.pair.columns);
    const slicing with_outer_axes{cut.axis, input_.pair.size / cut.inner, cut.inner};
    if (cut.follows_from(columns)) return columns;
    return with_outer_axes.length <= most_slices ? with_outer_axes : cut;
  }

  template <class Adder, class Sum = decltype(Adder::sum)>
  std::vector<Sum> sum_cut(const Adder& adder, const slicing& cut) {
    const std::int64_t columns = input_.pair.columns;
    if (cut.inner == 1 && cut.length == columns) return sum_columns(adder);
    if (cut.inner % columns == 0) return sum_rows(adder, {cut.axis, cut.length, cut.inner / columns});
    return sum_groups(adder, cut, cut.length);
  }

  /// Sweeps for a cut, and fills in all the cuts that follow from the same sweep. It returns the sum of all.
  template <class Adder, class Sum>
  Sum add_cut(const Adder& adder, const slicing& cut, const std::vector<slicing>& cuts, sweep::tally<Sum>& into) {
    const slicing finer = finer_than(cut);
    std::vector<Sum> sums = sum_cut(adder, finer);
    const Sum all = sum_of(sums);
    derive_slices(std::move(sums), finer, cuts, into);
    return all;
  }

  /// Sweeps for the cuts that have no sums yet. The finest come last in the list.
  template <class Adder, class Sum>
  void complete(const Adder& adder, const std::vector<slicing>& cuts, sweep::tally<Sum>& into) {
    for (std::size_t i = cuts.size(); i-- > 0;) {
      if (into.slices[i].empty()) into.all = add_cut(adder, cuts[i], cuts, into);
    }
  }

  device_guard scope_;
  stream on_;
  sweep_input input_;
  /// A sweep down the columns need not go outside these.
  row_span swept_rows_;
  work_buffer tables_, summaries_, sums_, flags_, states_, block_order_;
  /// What one call needs beside its sums: its term, its peaks or the ends of its marks.
  work_buffer extras_;
};

}  // namespace

std::unique_ptr<sweep::sweeper> make_sweeper(const sweep::weighed_pair& pair, int device, stream on) {
  return std::make_unique<device_sweeper>(pair, device, on);
}

}  // namespace kernelscope::gpu
