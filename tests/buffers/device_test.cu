#include "buffers/samples.hpp"
#include "kernelscope/compare.hpp"
#include "kernelscope/convert.hpp"
#include "kernelscope/dequantize.hpp"
#include "kernelscope/fill.hpp"
#include "kernelscope/print.hpp"
#include "support/expect_error.hpp"
#include "support/gpu.hpp"

// The host's results are checked against oracles beside this file. Here the device must give the same codes.

using ks::dtype;
using ks::memory;

namespace {

using on_device = gpu_test;

ks::buffer uploaded(const ks::tensor_view& tensor) { return {memory::device, tensor}; }
std::vector<std::uint64_t> downloaded(const ks::tensor_view& tensor) {
  return codes_of(ks::buffer(memory::host, tensor));
}

/// Calls `write(destination, where)` once for each side.
template <class Write>
void expect_same_codes(dtype type, const ks::dims& shape, const Write& write) {
  const ks::buffer host(memory::host, type, shape), device(memory::device, type, shape, ks::buffer_options::checked());
  write(host.view(), memory::host);
  write(device.view(), memory::device);
  EXPECT_TRUE(codes_of(host) == downloaded(device)) << ks::info(type).name;
  device.check_guards();
}

void expect_same_conversions(const ks::tensor_view& source, dtype to) {
  SCOPED_TRACE(ks::info(source.type()).name);
  const ks::buffer copy = uploaded(source);
  for (const auto rule : {ks::overflow::nonfinite, ks::overflow::saturate}) {
    expect_same_codes(to, source.shape(), [&](const ks::tensor_view& out, memory where) {
      ks::convert(where == memory::host ? source : copy.view(), out, rule);
    });
  }
}

__global__ void write_ones(float* out, int count) {
  if (static_cast<int>(threadIdx.x) < count) out[threadIdx.x] = 1;
}

class capture {
 public:
  capture() {
    ks::gpu::check(KS_GPU(StreamCreate)(&stream), "making a stream");
    ks::gpu::check(KS_GPU(StreamBeginCapture)(stream, KS_GPU(StreamCaptureModeGlobal)), "capturing");
  }
  void end_and_replay() const {
    KS_GPU(Graph_t) graph = nullptr;
    KS_GPU(GraphExec_t) ready = nullptr;
    ASSERT_GPU(KS_GPU(StreamEndCapture)(stream, &graph));
    ASSERT_GPU(KS_GPU(GraphInstantiate)(&ready, graph, nullptr, nullptr, 0));
    ASSERT_GPU(KS_GPU(GraphLaunch)(ready, stream));
    ASSERT_GPU(KS_GPU(StreamSynchronize)(stream));
    ASSERT_GPU(KS_GPU(GraphExecDestroy)(ready));
    ASSERT_GPU(KS_GPU(GraphDestroy)(graph));
    ASSERT_GPU(KS_GPU(StreamDestroy)(stream));
  }

  ks::gpu::native_stream stream = nullptr;
};

/// A block converts at most 2^17 bits of the source at once.
std::int64_t blocks_and_a_rest(dtype from) { return 3 * (1 << 17) / ks::info(from).bits + 5; }

TEST_F(on_device, every_pair_of_dtypes_converts_alike_unsanitized) {
  for (const dtype from : ks::all_dtypes) {
    const ks::buffer source = hard_codes(from, blocks_and_a_rest(from));
    for (const dtype to : ks::all_dtypes) expect_same_conversions(source, to);
  }
}

TEST_F(on_device, every_pair_of_widths_converts_alike) {
  const dtype types[] = {dtype::f64, dtype::f32, dtype::bf16, dtype::e4m3fn, dtype::e3m2, dtype::i4};
  for (const dtype from : types) {
    const ks::buffer source = hard_codes(from, blocks_and_a_rest(from));
    for (const dtype to : types) expect_same_conversions(source, to);
  }
}

TEST_F(on_device, every_16_bit_code_converts_alike_unsanitized) {
  std::vector<std::uint16_t> codes(1 << 16);
  for (std::size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<std::uint16_t>(i);
  for (const dtype from : {dtype::f16, dtype::bf16, dtype::i16, dtype::u16}) {
    for (const dtype to : ks::all_dtypes) expect_same_conversions(ks::view(codes.data(), from, {codes.size()}), to);
  }
}

TEST_F(on_device, conversion_takes_any_strides_alignment_and_memory) {
  const ks::buffer source = random_codes(dtype::f32, {130, 70});
  const auto turned = [](const ks::buffer& matrix) { return matrix.view().transpose(0, 1); };
  for (const dtype type : {dtype::f32, dtype::bf16}) {
    const ks::buffer expected(memory::host, type, {130, 70});
    ks::convert(source, expected);
    for (const memory from : {memory::host, memory::pinned, memory::device}) {
      for (const memory to : {memory::host, memory::pinned, memory::device}) {
        const ks::buffer in(from, turned(source)), out(to, type, {130, 70}), other(to, type, {70, 130});
        ks::convert(turned(in), out);
        ks::convert(turned(in), turned(other));
        EXPECT_TRUE(downloaded(out) == codes_of(expected) && downloaded(turned(other)) == codes_of(expected));
      }
    }
  }
  for (const dtype type : {dtype::f16, dtype::e2m1, dtype::e3m2}) {
    expect_same_codes(type, {9100}, [&](const ks::tensor_view& out, memory where) {
      ks::fill(out, 1);
      ks::convert(ks::buffer(where, source).view().reshape({9100}).slice(0, 1, 9098), out.slice(0, 1, 9098));
    });
  }
  expect_same_codes(dtype::f32, {128, 128}, [&](const ks::tensor_view& out, memory) {
    ks::fill_normal(out, 0, 1, 1);
    ks::convert(out.transpose(0, 1), out);
  });
}

TEST_F(on_device, random_fills_agree_to_the_bit) {
  for (const dtype type : {dtype::f64, dtype::f32, dtype::bf16, dtype::e2m1, dtype::i32, dtype::i4}) {
    expect_same_codes(type, {20001}, [](const ks::tensor_view& out, memory) { ks::fill_uniform(out, -3.3, 5.1, 9); });
    expect_same_codes(type, {20001}, [](const ks::tensor_view& out, memory) { ks::fill_normal(out, 0.1, 1.7, 9); });
  }
}

TEST_F(on_device, merging_and_unpacking_agree) {
  const ks::buffer parts = random_codes(dtype::f16, {3, 4, 500}), nibbles = random_codes(dtype::e2m1, {130, 96});
  expect_same_codes(dtype::f16, {3, 500}, [&](const ks::tensor_view& out, memory where) {
    ks::merge_split_k(ks::buffer(where, parts).view().transpose(0, 1), out);
  });
  const ks::buffer plain = random_codes(dtype::e8m0, {130, 3}), tiled = random_codes(dtype::e4m3fn, {256, 8});
  expect_same_codes(dtype::bf16, {130, 96}, [&](const ks::tensor_view& out, memory where) {
    ks::dequantize({ks::buffer(where, nibbles), ks::buffer(where, plain), {32}}, out);
  });
  expect_same_codes(dtype::f64, {130, 96}, [&](const ks::tensor_view& out, memory) {
    ks::dequantize({nibbles, tiled, {16}, 0.3, ks::scale_layout::tiled}, out);
  });
  const ks::buffer words = random_codes(dtype::i32, {1024}), zeros = random_codes(dtype::i32, {2, 8});
  const ks::buffer scales = random_codes(dtype::f16, {2, 64}), groups(memory::host, dtype::i32, {128});
  ks::fill_uniform(groups, 0, 1, 1);
  for (const auto packing : {ks::int4_packing::awq_gemm, ks::int4_packing::gptq}) {
    const auto qweight = words.view().reshape(packing == ks::int4_packing::gptq ? ks::dims{16, 64} : ks::dims{128, 8});
    expect_same_codes(dtype::f16, {64, 128}, [&](const ks::tensor_view& out, memory where) {
      ks::dequantize({packing, ks::buffer(where, qweight), zeros, scales, 64, ks::buffer(where, groups)}, out);
    });
  }
}

TEST_F(on_device, a_kernel_that_stops_short_or_overruns_is_caught) {
  const std::vector<float> ones(40, 1);
  for (const memory where : {memory::device, memory::pinned}) {
    const ks::buffer out(where, dtype::f32, {40}, {true, 100, 4096});
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(out.data()) % 4096, 0U);
    write_ones<<<1, 64>>>(out.data<float>(), 32);
    EXPECT_EQ(ks::compare(ks::view(ones), out).unwritten_count, 8);
    out.check_guards();
    write_ones<<<1, 64>>>(out.data<float>(), 42);
    EXPECT_ERROR(out.check_guards(), "past its end, at elements 40 to 41");
  }
}

TEST_F(on_device, printing_gives_the_hosts_text) {
  for (const dtype type : {dtype::f64, dtype::bf16, dtype::e2m3, dtype::i64}) {
    const ks::buffer host = random_codes(type, {9, 40, 101}), device = uploaded(host);
    ks::print_options options;
    options.summary = false;
    for (const char* slice : {"", "::-2, 7, 3:40", "1, 2, 3"}) {
      options.slice = slice;
      EXPECT_EQ(ks::to_string(device, options), ks::to_string(host, options));
    }
    options.slice = "";
    options.threshold = 1 << 20;
    EXPECT_TRUE(ks::to_string(device, options) == ks::to_string(host, options));
  }
  const ks::buffer cache = random_codes(dtype::i8, {6, 16, 2, 8});
  const std::vector<int> table{5, 0, 3};
  const ks::print_options sums{"token=10:20", "", true};
  EXPECT_EQ(ks::to_string(ks::gather_pages(uploaded(cache), uploaded(ks::view(table)), 35), sums),
            ks::to_string(ks::gather_pages(cache, ks::view(table), 35), sums));
}

TEST_F(on_device, writes_are_captured_and_a_print_point_spares_the_capture) {
  const ks::buffer wide(memory::device, dtype::f32, {5000}), narrow(memory::device, dtype::bf16, {5000});
  const ks::buffer host(memory::host, dtype::f32, {5000});
  std::string printed;
  ks::set_print_output([&](std::string_view text) { printed = text; });
  const capture graph;
  ks::fill(wide, 2, graph.stream);
  ks::convert(wide, narrow, graph.stream);
  KS_PRINT("x", narrow, graph.stream);
  ks::set_print_output(nullptr);
  EXPECT_ERROR(ks::print(narrow, graph.stream), "being captured");
  EXPECT_ERROR(ks::convert(wide, host, graph.stream), "being captured");
  graph.end_and_replay();
  EXPECT_NE(printed.find("not read"), std::string::npos);
  EXPECT_EQ(downloaded(narrow), std::vector<std::uint64_t>(5000, 0x4000));
}

TEST_F(on_device, more_than_2_to_the_32_elements_unsanitized) {
  const std::int64_t count = (std::int64_t{1} << 32) + 3;
  const ks::buffer in(memory::device, dtype::e4m3fn, {count}), out(memory::device, dtype::f16, {count});
  ks::fill(in, 1.5);
  ks::fill(in.view().slice(0, count - 4, count), 3);
  ks::convert(in, out);
  ks::print_options options{"-5:"};
  options.summary = false;
  EXPECT_NE(ks::to_string(out, options).find("1.5"), std::string::npos);
  EXPECT_EQ(downloaded(out.view().slice(0, count - 5, count)),
            (std::vector<std::uint64_t>{0x3E00, 0x4200, 0x4200, 0x4200, 0x4200}));
}

}  // namespace
