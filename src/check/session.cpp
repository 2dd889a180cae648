#include "check/session.hpp"

#include <algorithm>
#include <cctype>

#include "core/text.hpp"
#include "kernelscope/convert.hpp"
#include "tensor/writer.hpp"

namespace kernelscope::checking {
namespace {

/// The same memory as unsigned integers.
tensor_view as_codes(const tensor_view& values) {
  const dtype codes = parse_dtype(formatted("u{}", info(values.type()).bits));
  return tensor_view(values.data(), codes, values.shape(), values.strides()).on(values.device());
}

}  // namespace

held_view session::allocate(dtype type, const dims& shape, device place) const {
  const std::int64_t bytes = (element_count(shape) * info(type).bits + 7) / 8;
  const held_view memory = subject.allocate(std::max<std::int64_t>(bytes, 1), place);
  return with_view(memory, tensor_view(memory.view.data(), type, shape).on(place).writable());
}

held_view session::copy(const tensor_view& source, dtype type, device place) const {
  held_view result = allocate(type, source.shape(), place);
  convert(source, result.view, on);
  return result;
}

void session::write(const tensor_view& destination, const elementwise_op& elements) const {
  writer("check_kernel", destination, {}, on).write(elements);
}

bool session::are_equal(const tensor_view& a, const tensor_view& b) const {
  return a.shape() == b.shape() && (a.size() == 0 || compare(a, b, tolerance::exact(), on).ok());
}

bool session::have_equal_bits(const tensor_view& a, const tensor_view& b) const {
  return a.type() == b.type() && are_equal(as_codes(a), as_codes(b));
}

subject_answer session::make_inputs(const kernel_sizes& sizes, std::uint64_t seed) const {
  subject_answer made = subject.make_inputs(sizes, seed);
  if (made.refusal) skip_case("no inputs could be made: {}", *made.refusal);
  if (!roles.empty() && made.tensors.size() != roles.size()) skip_case("it has other tensors than the typical case");
  for (const subject_tensor& each : made.tensors) {
    const dtype_info format = info(each.values.view.type());
    if (format.bits < 8) fail("check_kernel", "{} is {}; pass packed values as u8", printable(each.name), format.name);
  }
  return made;
}

dtype session::type_for_reference(dtype own, float_width width) const {
  if (!is_floating(own) || width == float_width::own || own == dtype::f64) return own;
  return width == float_width::f64 ? dtype::f64 : dtype::f32;
}

device session::place_for_reference(const tensor_view& own) const {
  return subject.has_host_f64_reference() ? device::host() : own.device();
}

std::vector<held_view> session::for_reference(const tensor_list& inputs, float_width width) const {
  std::vector<held_view> copies;
  for (const subject_tensor& each : inputs) {
    const tensor_view& own = each.values.view;
    copies.push_back(copy(own, type_for_reference(own.type(), width), place_for_reference(own)));
  }
  return copies;
}

subject_answer session::call_reference(const tensor_list& inputs, const std::vector<held_view>& copies) const {
  subject_answer answer = subject.call_reference(copies);
  if (const auto lost = wait_for(on)) throw failure("crash", "The reference caused it, and not the kernel: " + *lost);
  if (!answer.refusal) answer.tensors = outputs_of(inputs, copies, answer.tensors);
  return answer;
}

tensor_list session::expected_for(const tensor_list& inputs) const {
  subject_answer answer = call_reference(inputs, for_reference(inputs, widest));
  if (answer.refusal) skip_case("the reference refused it: {}", *answer.refusal);
  if (!magnitudes.empty() && answer.tensors.size() != magnitudes.size()) {
    skip_case("it has other outputs than the typical case");
  }
  return std::move(answer.tensors);
}

tensor_list session::outputs_of(const tensor_list& inputs, const std::vector<held_view>& passed,
                                const tensor_list& returned, std::size_t count) const {
  tensor_list outputs;
  const auto add_argument = [&](int at) {
    if (std::ranges::find(outputs, at, &subject_tensor::place) != outputs.end()) return;
    outputs.push_back({passed[at], inputs[at].name, at});
  };
  for (int at = 0; at < std::ssize(inputs); ++at) {
    if (roles[at].is_written_by_reference) add_argument(at);
  }
  for (const subject_tensor& each : returned) {
    if (each.place < 0 || !roles[each.place].is_written_by_reference) outputs.push_back(each);
  }
  for (int at = 0; at < std::ssize(inputs) && outputs.size() < count; ++at) {
    if (inputs[at].is_written) add_argument(at);
  }
  return outputs;
}

std::optional<std::string> session::wait_for(stream which) const {
  if (!where.is_gpu()) return std::nullopt;
  try {
    gpu::synchronize(which);
  } catch (const error& problem) {
    return problem.what();
  }
  return std::nullopt;
}

void session::wait_for_kernel(stream which) const {
  if (const auto lost = wait_for(which)) {
    throw failure("crash", "This process cannot use it again: " + *lost);
  }
}

std::string as_sentence(std::string text) {
  if (!text.empty()) text[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[0])));
  return text;
}

}  // namespace kernelscope::checking
