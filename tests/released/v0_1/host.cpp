// The host API of release 0.1, from C++17.

#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <kernelscope/kernelscope.hpp>
#include <kernelscope/testing.hpp>
#include <sstream>

namespace ks = kernelscope;

struct own_half {
  std::uint16_t bits;
};
template <>
struct kernelscope::dtype_of<own_half> : dtype_constant<dtype::f16> {};

enum class own_status : std::uint8_t { fine, broken };
template <>
struct kernelscope::status_traits<own_status> {
  static bool ok(own_status status) { return status == own_status::fine; }
  static std::string describe(own_status) { return "broken"; }
};

namespace {

using ks::dtype;
using floats = std::vector<float>;

const floats six = {1, 2, 3, 4, 5, 6};
const ks::tensor_view matrix = ks::view(six.data(), {2, 3});

floats values_of(const ks::tensor_view& tensor) {
  floats values(tensor.size());
  ks::convert(tensor, ks::view(values.data(), tensor.shape()));
  return values;
}

ks::buffer noise(double stddev) {
  ks::buffer made(ks::memory::host, dtype::f32, {16, 32});
  ks::fill_normal(made, 0, stddev, 7);
  return made;
}

class release_0_1 : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::string folder = testing::TempDir() + "kernelscope_XXXXXX";
};

TEST_F(release_0_1, numbers) {
  std::string names;
  for (const dtype type : {dtype::f64,  dtype::f32,      dtype::f16,  dtype::bf16, dtype::e4m3fn, dtype::e4m3fnuz,
                           dtype::e5m2, dtype::e5m2fnuz, dtype::e8m0, dtype::e2m3, dtype::e3m2,   dtype::e2m1,
                           dtype::i4,   dtype::i8,       dtype::i16,  dtype::i32,  dtype::i64,    dtype::u4,
                           dtype::u8,   dtype::u16,      dtype::u32,  dtype::u64,  dtype::boolean}) {
    names.append(ks::info(type).name).append(" ");
    EXPECT_TRUE(ks::parse_dtype(ks::info(type).name) == type && ks::all_dtypes[static_cast<int>(type)] == type);
  }
  EXPECT_EQ(names,
            "f64 f32 f16 bf16 e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0 e2m3 e3m2 e2m1 "
            "i4 i8 i16 i32 i64 u4 u8 u16 u32 u64 bool ");
  constexpr ks::dtype_info half = ks::info(ks::dtype_of_v<own_half>);
  static_assert(half.bits == 16 && half.exponent_bits == 5 && half.mantissa_bits == 10 && half.bias == 15);
  static_assert(half.kind == ks::dtype_kind::floating && half.specials == ks::special_values::ieee);
  static_assert(!ks::is_floating(dtype::i8));
  EXPECT_EQ(ks::visit(dtype::e2m1, [](auto type) { return ks::info(type()).bits; }), 4);

  EXPECT_EQ(ks::decode(dtype::e4m3fn, ks::encode(dtype::e4m3fn, 1000, ks::overflow::saturate)), 448);
  EXPECT_TRUE(std::isnan(static_cast<float>(ks::e4m3fn(1000, ks::overflow::nonfinite))));
  EXPECT_EQ(ks::f16(1).code, 0x3C00);
  EXPECT_EQ(ks::bf16::from_code(0x3F80) + ks::e4m3fnuz(2) + ks::e5m2(4) + ks::e5m2fnuz(8) + ks::e8m0(16), 31);
  const ks::scalar large{dtype::u64, 18446744073709551615U};
  EXPECT_EQ(ks::to_string(large), "18446744073709551615");
}

TEST_F(release_0_1, views) {
  EXPECT_TRUE(matrix.data() == six.data() && matrix.type() == dtype::f32 && matrix.strides() == ks::dims(3, 1));
  EXPECT_TRUE(matrix.rank() == 2 && matrix.size() == 6 && matrix.size_bytes() == 24 && matrix.bit_offset() == 0);
  EXPECT_TRUE(matrix.is_contiguous() && !matrix.is_writable() && matrix.writable().is_writable());
  EXPECT_TRUE(!matrix.device().is_known() && matrix.on(ks::device::host()).device().is_host());
  static_assert(ks::device::gpu(3).is_gpu() && ks::device::gpu(3).index() == 3 && ks::max_rank >= 8);
  EXPECT_EQ(values_of(matrix.slice(1, 0, 3, 2)), (floats{1, 3, 4, 6}));
  EXPECT_EQ(values_of(matrix.transpose(0, 1).select(-1, 1)), (floats{4, 5, 6}));
  EXPECT_EQ(values_of(ks::view(six).reshape({3, 2}).permute({1, 0})), (floats{1, 3, 5, 2, 4, 6}));
  EXPECT_EQ(values_of(ks::view(&six[5], dtype::f32, std::vector<int>{2}, {-2})), (floats{6, 4}));
  const ks::tensor_view named = matrix.named({"row", "column"}).named(0, "token");
  EXPECT_TRUE(named.axis("column") == 1 && named.axis_name(0) == "token");
  EXPECT_EQ(ks::to_string(matrix.shape()), "[2, 3]");
  EXPECT_THROW(static_cast<void>(matrix.slice(0, 0, 3)), ks::error);

  struct framework_stream {
    operator CUstream_st*() const { return reinterpret_cast<CUstream_st*>(16); }
  };
  const ks::stream zero = 0, converted = framework_stream();  // NOLINT(modernize-use-nullptr): as CUDA code has it
  EXPECT_TRUE(zero.handle() == nullptr && ks::stream(nullptr).handle() == nullptr);
  EXPECT_EQ(ks::stream(static_cast<ihipStream_t*>(converted.handle())).handle(), reinterpret_cast<void*>(16));
  EXPECT_EQ(ks::stream::from_handle(&folder).handle(), &folder);

  KS_CHECK(own_status::fine);
  EXPECT_THROW(KS_CHECK(own_status::broken), std::runtime_error);
}

TEST_F(release_0_1, summarize_and_compare) {
  const floats mixed = {0, 4, NAN, INFINITY}, run = {1, 2, 3, 4, 5, 9};
  const ks::summary s = ks::summarize(ks::view(mixed), ks::stream());
  EXPECT_TRUE(s.type == dtype::f32 && s.shape == ks::dims(4) && s.count == 4 && s.finite_count == 2);
  EXPECT_TRUE(s.nan_count == 1 && s.inf_count == 1 && s.zero_count == 1 && s.min == 0 && s.max == 4);
  EXPECT_TRUE(s.min_index[0] == 0 && s.max_index[0] == 1 && s.mean == 2 && s.stddev == 2);
  EXPECT_TRUE(s.sum == 4 && s.sum_of_squares == 16 && !ks::to_string(s).empty());

  const ks::comparison c = ks::compare(ks::view(six), ks::view(run), ks::tolerance::within(0.25, 0.5));
  EXPECT_TRUE(!c.ok() && c.reference_type == c.run_type && c.shape == ks::dims(6) && c.count == 6);
  EXPECT_TRUE(c.mismatch_count == 1 && c.nonfinite_count == 0 && c.unwritten_count == 0 && c.mse == 1.5);
  const ks::worst_element& first = c.first_mismatch;
  EXPECT_TRUE(first.index[0] == 5 && first.reference == 6 && first.run == 9 && first.error == 3);
  EXPECT_TRUE(c.max_absolute.error == 3 && c.max_relative.error == 0.5 && c.max_ulp.error == 3 << 21);
  EXPECT_TRUE(c.rtol == 0.25 && c.atol == 0.5 && std::isinf(c.relative_l2_limit) && !ks::to_string(c).empty());
  EXPECT_NEAR(c.relative_l2, 3 / std::sqrt(91), 1e-6);
  EXPECT_NEAR(c.cosine, 109 / std::sqrt(91 * 136), 1e-6);
  EXPECT_FALSE(ks::compare(ks::view(mixed), ks::view(mixed)).ok());
  KS_EXPECT_CLOSE(ks::view(mixed), ks::view(mixed), ks::tolerance::exact());
  ks::tolerance limits;
  limits.rtol = 0;
  limits.atol = 3;
  limits.equal_nan = true;
  limits.arithmetic = dtype::f32;
  KS_ASSERT_CLOSE(ks::view(run), ks::view(six), limits, ks::stream());
  EXPECT_NE(ks::why_not_close(ks::view(run), ks::view(six)), "");
}

TEST_F(release_0_1, buffers_and_conversions) {
  ks::buffer_options options = ks::buffer_options::checked();
  EXPECT_TRUE(options.poison && options.guard_bytes > 0);
  options.alignment = 512;
  ks::buffer out(ks::memory::host, dtype::f32, {3}, options);
  out.name_axis(0, "dim");
  EXPECT_EQ(ks::compare(matrix.select(0, 0), out).unwritten_count, 3);
  ks::merge_split_k(matrix, out);
  EXPECT_EQ(values_of(out), (floats{5, 7, 9}));
  ks::fill(out, 2);
  EXPECT_EQ(values_of(ks::buffer(ks::memory::host, out.view())), floats(3, 2));
  ks::fill_uniform(out, 10, 11, 1);
  EXPECT_NEAR(out.data<float>()[2], 10.5, 0.5);
  ks::fill_poison(out);
  EXPECT_EQ(ks::summarize(out).nan_count, 3);
  out.check_guards();
  out.data<float>()[3] = 0;
  EXPECT_THROW(out.check_guards(), ks::error);
  static_assert(ks::memory::pinned != ks::memory::device);

  const std::vector<int> pages = {2, 0};
  EXPECT_EQ(values_of(ks::gather_pages(matrix.reshape({3, 2}), ks::view(pages), 3)), (floats{5, 6, 1}));

  floats wide(8);
  ks::block_scaled scaled;
  scaled.values = ks::view(six).slice(0, 0, 4);
  scaled.scales = scaled.zero_points = ks::view(six).slice(0, 0, 2);
  scaled.block = {2};
  scaled.global_scale = 10;
  scaled.layout = ks::scale_layout::plain;
  ks::dequantize(scaled, ks::view(wide.data(), {4}));
  EXPECT_EQ(wide, (floats{0, 10, 20, 40, 0, 0, 0, 0}));

  const std::uint32_t word = 0x76543210, zeros = 0;
  ks::int4_weights weights;
  weights.packing = ks::int4_packing::awq_gemm;
  weights.qweight = ks::view(&word, {1, 1});
  weights.qzeros = ks::view(&zeros, {1, 1});
  weights.scales = ks::view(six.data(), {1, 8}, {0, 0});
  weights.group_size = -1;
  weights.g_idx = {};
  ks::dequantize(weights, ks::view(wide.data(), {8, 1}));
  EXPECT_EQ(wide, (floats{0, 4, 1, 5, 2, 6, 3, 7}));
  EXPECT_EQ(ks::awq_zeros_width(4096, 128), 4);
  static_assert(ks::int4_packing::gptq != ks::int4_packing::gptq_v2 &&
                ks::int4_packing::awq_gemv != ks::int4_packing::gptq);
  static_assert(ks::scale_layout::tiled != ks::scale_layout::plain);
}

TEST_F(release_0_1, printing) {
  ks::print_options options{"1, 2:"};
  options.axes = "";
  options.notation = ks::notation::hex;
  options.row_sums = options.summary = false;
  options.values = true;
  options.digits = std::nullopt;
  options.threshold = options.line_width = 100;
  options.edge_items = 2;
  const std::string text = ks::to_string(matrix, options);
  EXPECT_TRUE(text.find("40c0") != text.npos || text.find("40C0") != text.npos) << text;
  static_assert(ks::notation::decimal != ks::notation::bits);

  std::ostringstream out;
  ks::set_print_output(out);
  ks::print("own_name", matrix, options);
  out << matrix;
  EXPECT_NE(out.str().find("own_name"), text.npos);
  int calls = 0;
  ks::set_print_output([&](std::string_view) { ++calls; });
  ks::print(matrix, ks::stream());
  KS_PRINT("x", matrix, options);
  KS_PRINT_AT(2, "x", matrix);
  ks::set_print_output(nullptr);
  EXPECT_EQ(calls, 2);
}

TEST_F(release_0_1, save_and_load) {
  ks::save(folder + "/one.npy", matrix);
  ks::save(folder + "/two.safetensors", {ks::named_view{"z", matrix}, {"a", matrix.transpose(0, 1)}});
  ks::load_options options;
  options.type = std::nullopt;
  options.shape = std::nullopt;
  EXPECT_EQ(ks::load(folder + "/one.npy", options).format, "npy");
  const ks::tensor_set set = ks::load(folder + "/two.safetensors");
  EXPECT_TRUE(set.ordered && set.warnings.empty() && set.attributes.count("incomplete") == 0 && !set.path.empty());
  const ks::stored_tensor& last = set.tensors.at(1);
  EXPECT_TRUE(last.name == "a" && last.type == dtype::f32 && last.shape == ks::dims(3, 2) && !last.rank);
  const ks::loaded_tensor read = last.read();
  EXPECT_TRUE(read.owner != nullptr && last.attributes.count("step") == 0);
  EXPECT_EQ(values_of(read.view), (floats{1, 4, 2, 5, 3, 6}));
}

TEST_F(release_0_1, trace_and_diff) {
  for (const auto& [name, stddev] : {std::pair{"/reference", 1}, {"/run", 2}}) {
    ks::trace_options options;
    options.overwrite = true;
    options.rank = 0;
    options.world_size = 1;
    ks::tracer tracer(folder + name, options);
    EXPECT_TRUE(ks::tracing());
    ks::trace_step();
    const int rows = 2;
    KS_TRACE("in", matrix, ks::stream(), {&rows});
    KS_TRACE("out", noise(stddev));
    const ks::trace_outcome outcome = tracer.finish();
    EXPECT_TRUE(outcome.tensors == 2 && outcome.warnings.empty());
  }
  ks::diff_options options;
  options.exact = false;
  options.strict = true;
  options.baseline = options.map = "";
  options.precision = {"out=bf16"};
  options.load = ks::load_options();
  options.progress = [](std::string_view, std::int64_t, std::int64_t) {};
  const ks::diff_report report = ks::diff(folder + "/reference", folder + "/run", options);
  EXPECT_TRUE(!report.ok() && report.strict && !report.exact && report.reference_path != report.run_path);
  EXPECT_TRUE(report.only_in_reference.empty() && report.only_in_run.empty() && report.warnings.empty());
  ASSERT_EQ(report.first_fault(), &report.faults.at(0));
  const ks::diff_fault& fault = report.faults[0];
  EXPECT_TRUE(fault.name == "out" && fault.pattern == "scaled" && fault.position == 1 && fault.last_good == "in");
  EXPECT_TRUE(!fault.rank && !fault.weak && fault.inherited == 0 && !fault.measured.empty());
  const ks::heat_map& map = fault.map;
  EXPECT_TRUE(map.rows * map.columns > 0 && map.run.at(0) == 2 * map.reference.at(0) &&
              map.error.size() == map.element.size());
  const ks::diff_tensor& pair = report.tensors.at(1);
  EXPECT_TRUE(pair.name == pair.reference_name && pair.shape == ks::dims(16, 32) &&
              pair.reference_type == pair.run_type);
  EXPECT_TRUE(pair.status == "fault" && pair.precision == "bf16" && pair.error > pair.expected &&
              pair.rank.value_or(0) == 0);
  EXPECT_TRUE(pair.paired_by == "name" && !pair.pairing_guessed && pair.pairing_detail.empty() && !pair.source.empty());
  for (const ks::diff_note& note : report.notes) EXPECT_FALSE(note.kind.empty() || note.text.empty()) << note.name;
  EXPECT_TRUE(!ks::to_string(report).empty() && ks::to_json(report).at(0) == '{' && ks::to_html(report).at(0) == '<');
  EXPECT_TRUE(ks::diff(ks::load(folder + "/run"), ks::load(folder + "/run")).ok());

  const ks::explanation how = ks::explain(noise(1), noise(2));
  EXPECT_NEAR(std::get<double>(how.evidence.at("factor")), 2, 1e-6) << ks::to_string(how) << how.guesses.size();
}

TEST_F(release_0_1, benchmark) {
  ks::benchmark_options options;
  options.per_call = ks::work(512, 2048, dtype::f32);
  options.cache = ks::cache_state::warm;
  options.where = ks::device::host();
  options.uncertainty = 0.5;
  options.max_seconds = 0.01;
  const auto call = [] { noise(1); };
  const ks::timing t = ks::benchmark(call, options);
  EXPECT_TRUE(t.where.is_host() && t.cache != ks::cache_state::cold && t.samples > 0 && t.spread >= 0);
  EXPECT_TRUE(t.min <= t.median_low && t.median_low <= t.median && t.median <= t.median_high && t.median_high <= t.max);
  EXPECT_DOUBLE_EQ(t.bytes_per_second.value(), 4 * t.flops_per_second.value());
  EXPECT_TRUE(!t.roofline_share && t.bound_by != ks::roofline_side::memory && t.bound_by != ks::roofline_side::compute);
  EXPECT_TRUE(!t.throttled.value_or(false) && (t.stable || !t.warnings.empty())) << ks::to_string(t);
  const ks::timing_pair pair = ks::benchmark_pair(call, call, options);
  EXPECT_TRUE(pair.speedup_low <= pair.speedup && pair.speedup <= pair.speedup_high) << ks::to_string(pair);
  EXPECT_EQ(pair.baseline.samples, pair.candidate.samples);
  for (const char* key :
       {"baseline", "candidate", "speedup",          "speedup_low",      "speedup_high",   "where",    "cache",
        "samples",  "median",    "median_low",       "median_high",      "spread",         "min",      "max",
        "stable",   "throttled", "flops_per_second", "bytes_per_second", "roofline_share", "bound_by", "warnings"}) {
    EXPECT_NE(ks::to_json(pair).find('"' + std::string(key) + '"'), std::string::npos) << key;
  }
  EXPECT_EQ(ks::to_json(t).at(0), '{');
}

TEST_F(release_0_1, profile) {
  ks::reset_profile();
  {
    KS_PROFILE("outer", {10, 20});
    KS_PROFILE_START("inner");
    KS_PROFILE_STOP("inner");
    ks::profile_start("inner");
    ks::profile_stop("inner");
    const ks::profile_scope inner("inner");
  }
  const ks::profile_report report = ks::collect_profile();
  const ks::profile_row &outer = report.rows.at(0), &inner = report.rows.at(1);
  EXPECT_TRUE(outer.name == "outer" && outer.flops == 10 && outer.bytes == 20 && outer.where.is_host());
  EXPECT_TRUE(inner.depth == 1 && inner.calls == 3 && inner.untimed_calls == 0 && inner.total >= 0 && inner.p99 >= 0);
  EXPECT_TRUE(report.spans.size() == 4 && report.dropped_spans == 0 && report.warnings.empty())
      << ks::to_string(report);
  const ks::profile_span& span = report.spans.at(0);
  EXPECT_TRUE(span.row < 2 && span.where.is_host() && span.track != 0 && span.start_ns <= span.end_ns);
  ks::save_timeline(report, folder + "/timeline.json");
  EXPECT_GT(std::filesystem::file_size(folder + "/timeline.json"), 0U);
}

TEST_F(release_0_1, machine) {
  const ks::machine_report machine = ks::describe_machine();
  EXPECT_TRUE(machine.cpu_threads > 0 && !machine.cpu_path.empty() && ks::to_json(machine).at(0) == '{');
  EXPECT_TRUE(machine.reason == ks::no_device_reason() && machine.reason.empty() == (ks::device_count() > 0));
  const ks::version_info versions = ks::gpu_versions();
  EXPECT_EQ(versions.driver + versions.driver_api + versions.runtime,
            machine.versions.driver + machine.versions.driver_api + machine.versions.runtime);
  EXPECT_THROW(const ks::device_guard guard(ks::device_count()), ks::error);
  for (const ks::device_state& state : machine.devices) {
    if (!state.problem.empty()) continue;
    const ks::device_facts& facts = ks::facts_of(state.facts.index);
    const ks::device_guard guard(facts.index);
    EXPECT_EQ(ks::current_device(), facts.index) << ks::to_string(machine) << facts.uuid << facts.unified_memory;
    EXPECT_TRUE(!facts.name.empty() && !facts.pci_bus_id.empty() && facts.warp_size >= 32 && facts.l2_bytes > 0);
    EXPECT_TRUE(facts.fits_shared_memory(facts.shared_memory_per_block) && facts.peak_bandwidth.value_or(1) > 0);
    EXPECT_LE(ks::device_memory().free_bytes, state.memory.value().total_bytes);
    EXPECT_GE(ks::stream_priorities().least, state.priorities.value().greatest);
    EXPECT_TRUE(ks::topology_of({facts.index}).all_pairs().peer_access == ks::answer::yes);
  }

  ks::device_facts a100;
  a100.architecture = "sm_80";
  a100.multiprocessors = 108;
  a100.clock_hz = 1.41e9;
  EXPECT_TRUE(a100.family() == ks::gpu_family::ampere && a100.at_least(7, 5));
  EXPECT_NEAR(a100.peak_flops(dtype::bf16).value(), 312e12, 1e12);

  ks::topology two = machine.connections;
  two.devices = {4, 7};
  two.matrix.assign(2, std::vector<ks::connection>(2));
  two.matrix[0][1].nvlink = ks::answer::no;
  EXPECT_TRUE(two.between(4, 7).nvlink == ks::answer::no && two.all_pairs().same_numa_node == ks::answer::unknown);
}

}  // namespace
