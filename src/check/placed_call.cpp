#include "check/placed_call.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace kernelscope::checking {
namespace {

using use = tensor_role::use;

/// A kernel with more allocations is a whole model, and checking them all would take its time budget.
constexpr std::size_t most_guarded_allocations = 32;

std::optional<dims> strides_for(const test_case& which, const subject_tensor& given, std::size_t at) {
  if (!which.applies_to(at)) return std::nullopt;
  if (which.varied != variation::strided_gradients) return varied_strides(given.values.view, which.varied);
  return given.is_written ? varied_strides(given.values.view, variation::stepped) : std::nullopt;
}

std::int64_t offset_for(const session& known, const test_case& which, const tensor_view& given, std::size_t at) {
  if (which.varied != variation::misaligned || !which.applies_to(at)) return 0;
  return known.roles[at].has_aligned_rows ? vector_bytes : info(given.type()).bits / 8;
}

std::size_t only_tensor_of(const tensor_list& inputs, int argument) {
  if (std::ranges::count(inputs, argument, &subject_tensor::place) != 1) {
    fail("check_kernel", "in_place names argument {}, which is not one tensor", argument);
  }
  return std::ranges::find(inputs, argument, &subject_tensor::place) - inputs.begin();
}

}  // namespace

void check_refusal(const session& known, const subject_answer& answer) {
  if (!answer.refusal) return;
  known.wait_for_kernel(known.on);
  throw outcome(outcome::state::unsupported, *answer.refusal);
}

placed_call::placed_call(const session& known, const test_case& which, const case_inputs& inputs)
    : known_(known), values_(inputs.tensors), is_guest_(values_.size()), is_host_(values_.size()) {
  bool is_varied = which.varied == variation::misaligned;
  for (std::size_t at = 0; at < values_.size(); ++at) {
    const tensor_view& given = inputs.given[at].values.view;
    const std::optional<dims> strides = strides_for(which, inputs.given[at], at);
    is_varied |= strides.has_value();
    arguments_.emplace_back(known, given, strides.value_or(usable_strides(given)), values_[at].is_written,
                            offset_for(known, which, given, at));
    arguments_.back().assign(values_[at].values.view, known.on);
    passed_.push_back(arguments_.back().tensor());
  }
  const bool needs_strides = facts_of(which.varied).kind == "layouts" || which.varied == variation::far_rows;
  if (needs_strides && !is_varied) skip_case("no tensor has enough axes");
  if (which.varied == variation::in_place) share_memory();
  refill(values_, known.on);
}

void placed_call::share_memory() {
  for (const auto& [written, read] : known_.options.in_place) {
    const std::size_t guest = only_tensor_of(values_, written), host = only_tensor_of(values_, read);
    const tensor_view &output = passed_[guest].view, &input = passed_[host].view;
    if (known_.roles[guest].is != use::overwritten || output.shape() != input.shape() ||
        output.type() != input.type()) {
      fail("check_kernel", "in_place pairs arguments {} and {}; expected an output that the reference only writes, {}",
           written, read, "then an input of its shape and dtype");
    }
    passed_[guest] = passed_[host];
    is_guest_[guest] = is_host_[host] = true;
  }
}

void placed_call::refill(const tensor_list& values, stream on) {
  values_ = values;
  for (std::size_t at = 0; at < values.size(); ++at) {
    const use is = known_.roles[at].is;
    if (is == use::scratch || is_guest_[at]) continue;
    if (is == use::overwritten && known_.enabled.allows("poison")) {
      arguments_[at].poison(on);
    } else {
      arguments_[at].assign(values[at].values.view, on);
    }
  }
}

held_view placed_call::guard_allocation(const tensor_view& allocated, bool keeps_values) {
  if (allocations_.size() >= most_guarded_allocations || info(allocated.type()).bits < 8) return {};
  const guarded_tensor& guarded = allocations_.emplace_back(known_, allocated, usable_strides(allocated), true);
  if (keeps_values || !known_.enabled.allows("poison")) {
    guarded.assign(allocated, known_.on);
  } else {
    guarded.poison(known_.on);
  }
  // The kernel may have changed its stream.
  static_cast<void>(known_.wait_for(known_.on));
  return guarded.tensor();
}

void placed_call::launch(stream on, bool guards_allocations) {
  allocations_.clear();
  detail::allocation_guard guard;
  if (guards_allocations && (known_.enabled.allows("poison") || known_.enabled.allows("guards"))) {
    guard = [this](const tensor_view& allocated, bool keeps) { return guard_allocation(allocated, keeps); };
  }
  subject_answer answer = known_.subject.call_kernel(passed_, on, guard);
  check_refusal(known_, answer);
  returned_ = std::move(answer.tensors);
}

void placed_call::check_memory() const {
  const auto check_guards = [&](const guarded_tensor& guarded, const std::string& name) {
    const std::string damage = known_.enabled.allows("guards") ? guarded.damage(name) : "";
    if (!damage.empty()) throw failure("guards", "It wrote " + damage + ".");
  };
  for (const guarded_tensor& each : allocations_) check_guards(each, "a tensor that it allocated");
  for (std::size_t at = 0; at < values_.size(); ++at) {
    check_guards(arguments_[at], values_[at].name);
    if (values_[at].is_written || is_host_[at] || !known_.enabled.allows("changed_inputs")) continue;
    if (known_.have_equal_bits(passed_[at].view, values_[at].values.view)) continue;
    throw failure("changed_inputs",
                  formatted("It changed {}, which is not among those that it writes.", values_[at].name));
  }
}

tensor_list placed_call::collect(stream on, const tensor_list& expected) const {
  known_.wait_for_kernel(on);
  check_memory();
  tensor_list returned = returned_;
  for (subject_tensor& each : returned) {
    for (int at = 0; at < std::ssize(passed_); ++at) {
      const bool is_shared = each.place >= 0 && is_guest_[at] && passed_[at].owner == passed_[each.place].owner;
      if (is_shared) each.place = at;
    }
  }
  tensor_list outputs = known_.outputs_of(values_, passed_, returned, expected.size());
  if (outputs.size() != expected.size()) {
    throw failure("outputs", formatted("It gives {}, and the reference gives {}.",
                                       counted(std::ssize(outputs), "tensor"), expected.size()));
  }
  for (std::size_t at = 0; at < outputs.size(); ++at) {
    const tensor_view own = outputs[at].values.view;
    outputs[at].values = known_.copy(own, own.type(), expected[at].values.view.device());
  }
  return outputs;
}

tensor_list call_once(const session& known, const test_case& which, const case_inputs& inputs,
                      const tensor_list& expected) {
  placed_call call(known, which, inputs);
  call.launch(known.on, true);
  return call.collect(known.on, expected);
}

}  // namespace kernelscope::checking
