// Cases that call the kernel as an engine would: again and again on the same memory, with new values each time.

#include <algorithm>

#include "backend/graph.hpp"
#include "backend/timing_kernels.hpp"
#include "check/judge.hpp"
#include "check/trials.hpp"

namespace kernelscope::checking {
namespace {

/// A race that shows in one call of five is seen 97 times in 100.
constexpr int repeated_calls = 16;
/// About 0.1 s. A kernel that waits for its stream is held this long.
constexpr std::int64_t most_gate_clocks = 200'000'000;

/// A case whose memory has other values at first.
struct reused_call {
  reused_call(const session& known, const test_case& which)
      : inputs(make_case_inputs(known, which)),
        earlier(earlier_values(known, which, inputs)),
        expected(known.expected_for(inputs.tensors)),
        call(known, which, inputs) {}

  /// Also compiles and loads the kernel, which may wait for the device.
  void call_on_earlier_values(const session& known, stream on) {
    known.wait_for_kernel(known.on);
    call.refill(earlier, on);
    call.launch(on, false);
    known.wait_for_kernel(on);
  }

  case_inputs inputs;
  tensor_list earlier, expected;
  placed_call call;
};

/// Holds a stream back for as long as it lives.
class closed_gate {
 public:
  closed_gate(const session& known, stream on) : known_(known), on_(on) {
    flags() = {};
    gpu::enqueue_gate(&flags(), most_gate_clocks, on);
  }
  ~closed_gate() {
    flags().open = 1;
    static_cast<void>(known_.wait_for(on_));
  }
  closed_gate(const closed_gate&) = delete;
  closed_gate& operator=(const closed_gate&) = delete;

 private:
  gpu::gate_flags& flags() const { return *memory_.data<gpu::gate_flags>(); }

  const session& known_;
  stream on_;
  buffer memory_{memory::pinned, dtype::u8, {sizeof(gpu::gate_flags)}};
};

stream side_stream(const session& known) {
  if (!known.where.is_gpu()) skip_case("the kernel runs on the host");
  return known.subject.side_stream();
}

}  // namespace

outcome try_repeat(const session& known, const test_case& which) {
  reused_call reused(known, which);
  reused.call_on_earlier_values(known, known.on);
  const auto have_equal_bits = [&](const subject_tensor& a, const subject_tensor& b) {
    return known.have_equal_bits(a.values.view, b.values.view);
  };
  outcome result;
  tensor_list first;
  for (int calls = 0; calls < repeated_calls; ++calls) {
    reused.call.refill(reused.inputs.tensors, known.on);
    reused.call.launch(known.on, true);
    const tensor_list actual = reused.call.collect(known.on, reused.expected);
    if (std::ranges::equal(actual, first, have_equal_bits)) continue;
    try {
      judge_outputs(known, which, reused.inputs.tensors, reused.expected, actual);
    } catch (outcome& ended) {
      if (ended.is == outcome::state::failed && calls > 0) {
        ended.reason += formatted(" That was call {} on the same inputs, and those before it were right.", calls + 1);
      }
      throw;
    }
    if (calls == 0) first = actual;
    if (calls > 0) result.reason = "The bits of its outputs change from call to call, within rounding.";
  }
  return result;
}

outcome try_stream(const session& known, const test_case& which) {
  const stream side = side_stream(known);
  reused_call reused(known, which);
  reused.call_on_earlier_values(known, side);
  {
    const closed_gate gate(known, side);
    reused.call.refill(reused.inputs.tensors, side);
    reused.call.launch(side, false);
    // Whatever went to the usual streams ends now, before its inputs are there.
    known.wait_for_kernel(known.on);
    known.wait_for_kernel(stream());
  }
  return judge_outputs(known, which, reused.inputs.tensors, reused.expected,
                       reused.call.collect(side, reused.expected));
}

outcome try_graph(const session& known, const test_case& which) {
  const stream side = side_stream(known);
  reused_call reused(known, which);
  reused.call_on_earlier_values(known, side);
  if (const std::string why = known.subject.why_no_graph(); !why.empty()) skip_case("{}", why);
  std::optional<gpu::captured_graph> graph;
  try {
    graph.emplace(side, [&] { reused.call.launch(side, false); });
  } catch (const error& problem) {
    check_refusal(known, {.refusal = problem.what()});
  }
  // What escaped the capture has run by now, on the earlier values.
  known.wait_for_kernel(stream());
  for (const tensor_list* values : {&reused.earlier, &reused.inputs.tensors}) {
    reused.call.refill(*values, side);
    if (graph) graph->launch(side);
  }
  return judge_outputs(known, which, reused.inputs.tensors, reused.expected,
                       reused.call.collect(side, reused.expected));
}

}  // namespace kernelscope::checking
