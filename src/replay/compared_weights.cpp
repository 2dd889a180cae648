#include "core/format.hpp"
#include "diff/weights/compare_weights.hpp"
#include "io/unchanged.hpp"
#include "kernelscope/convert.hpp"
#include "kernelscope/replay_weights.hpp"

namespace kernelscope::detail {

struct compared_weights::state {
  state(const tensor_set& reference, const tensor_set& run, const diff_options& options)
      : paired(reference, run, {.progress = options.progress}), report(compare_weights(paired, options)) {}

  diagnose::weights::paired_weights paired;
  diff_report report;
};

compared_weights::compared_weights(const tensor_set& reference, const tensor_set& run, const diff_options& options)
    : state_(io::while_unchanged([&] { return std::make_unique<state>(reference, run, options); })) {}

compared_weights::~compared_weights() = default;

const diff_report& compared_weights::report() const { return state_->report; }

bool compared_weights::has_values(std::int64_t position) const {
  const diagnose::weights::weight_pair& pair = state_->paired.pairs.at(position);
  if (!pair.read || state_->report.tensors[position].status == "unchecked") return false;
  const bool is_one_weight = pair.reference_stored != nullptr && pair.reference_stored->name == pair.reference_name;
  return pair.read_original || (is_one_weight && pair.shape == pair.reference().shape);
}

void compared_weights::read(std::int64_t position, const tensor_view& weight) const {
  if (!has_values(position)) fail("replay", "the run has no values for weight {}", position);
  const diagnose::weights::weight_pair& pair = state_->paired.pairs[position];
  const tensor_view part = pair.slice.of(weight);
  const io::change_watch watch;
  const loaded_tensor stored = pair.read().run;
  convert(pair.form.undo({stored.view.reshape(pair.form.stored_shape(part.shape())), stored.owner}).view, part);
  watch.check();
}

}  // namespace kernelscope::detail
