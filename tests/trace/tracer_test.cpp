#include <cmath>
#include <filesystem>

#include "io/formats/safetensors.hpp"
#include "support/expect_error.hpp"
#include "trace/record/archive.hpp"
#include "trace/trace_fixture.hpp"

namespace {

class host_trace : public testing::Test, public trace_sandbox {
 protected:
  void trace_one(const ks::trace_options& options = {}, const char* name = "x") const {
    const ks::tracer tracer(folder(), options);
    KS_TRACE(name, ks::view(values));
  }

  std::vector<float> values = {1, 2, 3, 4, 5, 6};
};

TEST_F(host_trace, a_point_that_is_off_evaluates_nothing) {
  int evaluated = 0;
  KS_TRACE((++evaluated, "x"), ks::view(values));
  trace_one();
  KS_TRACE((++evaluated, "x"), ks::view(values));
  EXPECT_EQ(evaluated, 0);
}

TEST_F(host_trace, inputs_become_the_stored_names_of_earlier_tensors) {
  ks::tracer tracer(folder());
  for (const char* name : {"x", "x", "where", "where"}) KS_TRACE(name, ks::view(values));
  ks::trace_details details;
  details.op = "ADD";
  details.inputs = {"x", {"x", 1}, {"x", 2}, "unknown"};
  details.weights = {"bias=F16"};
  details.positions = "where";
  KS_TRACE("x", ks::view(values), {}, details);
  details.inputs = {{"x", -1}};
  EXPECT_THROW(ks::trace("y", ks::view(values), {}, details), ks::error);
  details.inputs = {std::string(2 << 20, 'x')};
  EXPECT_THROW(ks::trace("y", ks::view(values), {}, details), ks::error);
  tracer.finish();

  const ks::stored_tensor sum = read().tensors.back();
  EXPECT_EQ(sum.name, "x#3");
  EXPECT_EQ(attribute(sum, "op"), "ADD");
  EXPECT_EQ(attribute(sum, "inputs"), R"(["x#2", "x", "x#0", "unknown"])");
  EXPECT_EQ(attribute(sum, "weights"), R"(["bias=F16"])");
  EXPECT_EQ(attribute(sum, "positions"), "where#2");
}

TEST_F(host_trace, copies_at_the_call_and_keeps_what_is_known) {
  ks::tracer tracer(folder());
  KS_TRACE("z", ks::view(values));
  values[0] = 9;
  ks::trace_step();
  const int line = __LINE__ + 1;
  KS_TRACE("a", ks::view(values.data(), {3, 2}).named({"token", ""}), {}, {2, "tf32"});
  const ks::trace_outcome outcome = tracer.finish();
  EXPECT_EQ(outcome.tensors, 2);
  EXPECT_EQ(outcome.warnings, names{});

  const ks::tensor_set trace = read();
  ASSERT_EQ(names_in(trace), (names{"z", "a"}));
  EXPECT_TRUE(trace.ordered);
  EXPECT_EQ(warnings_in(trace), "");
  EXPECT_EQ(values_of<float>(trace.tensors[0])[0], 1);
  EXPECT_EQ(attribute(trace.tensors[0], "step"), "");
  const std::map<std::string, std::string> expected = {{"step", "0"},
                                                       {"source", __FILE__ ":" + std::to_string(line)},
                                                       {"axes", R"(["token", ""])"},
                                                       {"valid_rows", "2"},
                                                       {"precision", "tf32"}};
  EXPECT_EQ(trace.tensors[1].attributes, expected);
  EXPECT_EQ(trace.tensors[1].read().view.axis("token"), 0);
}

TEST_F(host_trace, keeps_every_dtype_and_layout) {
  const std::vector<unsigned char> bytes = noise(assorted_bytes);
  std::vector<ks::tensor_view> views = assorted_views(bytes.data());
  views.push_back(views[0].slice(1, 0, 0));
  {
    const ks::tracer tracer(folder());
    for (const ks::tensor_view& view : views) KS_TRACE("x", view);
  }
  const ks::tensor_set trace = read();
  ASSERT_EQ(trace.tensors.size(), views.size());
  for (std::size_t i = 0; i < views.size(); ++i) {
    const ks::loaded_tensor loaded = trace.tensors[i].read();
    EXPECT_EQ(loaded.view.type(), views[i].type());
    EXPECT_TRUE(loaded.view.shape() == views[i].shape() && trace.tensors[i].shape == views[i].shape());
    EXPECT_EQ(codes_of(loaded.view), codes_of(views[i])) << i;
  }
}

TEST_F(host_trace, large_tensors_keep_their_place_and_values_with_any_number_of_threads) {
  const std::vector<unsigned char> bytes = noise((8 << 20) + 77);
  ks::trace_details long_header;
  long_header.weights = {std::string(20000, '"')};  // Each takes four bytes of the header.
  for (const char* threads : {"1", "5"}) {
    set("KERNELSCOPE_THREADS", threads);
    {
      const ks::tracer tracer(folder(threads));
      KS_TRACE("small", ks::view(values));
      KS_TRACE("large", ks::view(bytes));
      KS_TRACE("small", ks::view(values));
      KS_TRACE("packed", ks::view(bytes.data(), ks::dtype::i4, {2 * bytes.size()}));
      KS_TRACE("large", ks::view(bytes), {}, long_header);
    }
    const ks::tensor_set trace = read(threads);
    ASSERT_EQ(names_in(trace), (names{"small", "large", "small#2", "packed", "large#2"}));
    EXPECT_EQ(warnings_in(trace), "");
    for (const int i : {1, 3, 4})
      EXPECT_EQ(std::memcmp(trace.tensors[i].read().view.data(), bytes.data(), bytes.size()), 0);
    for (const auto& file : std::filesystem::directory_iterator(folder(threads) + "/rank0")) {
      EXPECT_EQ(file.path().extension(), ".safetensors") << file;
    }
  }
}

TEST_F(host_trace, an_exception_that_ends_the_tracer_marks_the_trace) {
  try {
    const ks::tracer tracer(folder());
    KS_TRACE("x", ks::view(values));
    throw std::runtime_error("the program's own");
  } catch (const std::runtime_error&) {
    trace_one({.rank = 1});
  }
  EXPECT_EQ(warnings_in(read()), folder() + "/rank0: the trace was cut short: an exception ended it\n");
  EXPECT_EQ(names_in(read()), (names{"x", "x"}));
}

TEST_F(host_trace, a_part_does_not_pass_for_the_whole) {
  ks::trace_details half;
  half.parts = 2;
  for (int rank = 0; rank < 2; ++rank) {
    const ks::tracer tracer(folder(), {.rank = rank});
    KS_TRACE("x", ks::view(values), {}, half);
  }
  EXPECT_EQ(warnings_in(read()), "");
  EXPECT_WARNING(read("trace/rank1"), "only part of 1 tensor");
  EXPECT_TRUE(read("trace/rank1").attributes.contains("incomplete"));
}

TEST_F(host_trace, no_name_overwrites_another) {
  {
    const ks::tracer tracer(folder());
    for (const char* name : {"x", "x#2", "x", "x#2", "__metadata__", "\"\\é#", "\xff", "\xfe"})
      KS_TRACE(name, ks::view(values));
  }
  EXPECT_EQ(names_in(read()), (names{"x", "x#2#1", "x#2", "x#2#2", "__metadata__#1", "\"\\é#", "\\xff", "\\xfe"}));
  EXPECT_EQ(ks::io::traced_name("x#2#1"), "x#2");
}

TEST_F(host_trace, refuses_bad_arguments_and_counts_what_it_cannot_copy) {
  ks::tracer tracer(folder());
  EXPECT_ERROR(ks::trace("", ks::view(values)), "a name of 0 bytes");
  EXPECT_ERROR(ks::trace("x", ks::view(values), {}, {7}), "7 valid rows; expected 0 to 6");
  EXPECT_ERROR(ks::trace("x", ks::view(values), {}, {static_cast<const int*>(nullptr)}), "null pointer");
  EXPECT_ERROR(ks::tracer(folder("second")), "another trace is being recorded");
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // Their allocators abort instead.
  KS_TRACE("vast", ks::view(values.data(), {std::int64_t{1} << 55}, {0}));
  EXPECT_FALSE(tracer.finish().warnings.empty());
  EXPECT_WARNING(read(), "1 tensor lost");
  EXPECT_WARNING(read(), "vast was not recorded: no memory");
#endif
}

TEST_F(host_trace, refuses_bad_settings_by_name) {
  for (const auto& [variable, value] : {std::pair{"KERNELSCOPE_TRACE_BUDGET", "10 parsecs"},
                                        {"KERNELSCOPE_TRACE_BUDGET", "100"},
                                        {"KERNELSCOPE_TRACE_RING", "nan"},
                                        {"KERNELSCOPE_TRACE_MODE", "wach"},
                                        {"KERNELSCOPE_TRACE_STEPS", "9-3"},
                                        {"KERNELSCOPE_TRACE_LIMIT", "100"},
                                        {"KERNELSCOPE_TRACE_OVERWRITE", "yes"}}) {
    set(variable, value);
    EXPECT_ERROR(trace_one(), variable);
    unsetenv(variable);
  }
  EXPECT_ERROR(trace_one({.rank = 2, .world_size = 2}), "rank 2 in a world of size 2");
  EXPECT_ERROR(ks::tracer("/dev/null/trace"), "cannot create /dev/null/trace");
}

TEST_F(host_trace, an_earlier_trace_is_neither_overwritten_nor_joined_without_leave) {
  for (int rank = 0; rank < 2; ++rank) trace_one({.rank = rank, .world_size = 3}, "old");
  EXPECT_WARNING(read(), "1 of 3 ranks missing, from rank 2");
  EXPECT_ERROR(trace_one({.rank = 1, .world_size = 3}), "holds an earlier trace");
  EXPECT_ERROR(trace_one({.rank = 3, .world_size = 4}), "holds an earlier trace");
  EXPECT_EQ(names_in(read()), (names{"old", "old"}));
  EXPECT_EQ(read().tensors[1].rank, 1);

  trace_one({.overwrite = true}, "new");
  EXPECT_EQ(names_in(read()), names{"new"});
  EXPECT_GT(std::stoll(
                ks::io::load_safetensors(folder() + "/rank0/000000.safetensors").attributes.at("kernelscope.replaces")),
            0);
  std::fclose(std::fopen((folder() + "/rank0/notes.txt").c_str(), "w"));
  EXPECT_ERROR(trace_one({.overwrite = true}), "notes.txt is no part of a trace");
  EXPECT_EQ(names_in(read()), names{"new"});
}

TEST_F(host_trace, chooses_by_name_step_and_rank) {
  set("KERNELSCOPE_NAMES", "layers.*,-*.norm");
  set("KERNELSCOPE_TRACE_STEPS", "1,3-");
  set("KERNELSCOPE_RANKS", "1");
  for (int rank = 0; rank < 2; ++rank) {
    const ks::tracer tracer(folder(), {.rank = rank, .world_size = 2});
    for (int step = -1; step < 4; ++step, ks::trace_step()) {
      for (const char* name : {"layers.0.norm", "layers.0.q", "logits"}) KS_TRACE(name, ks::view(&step, {1}));
    }
  }
  const ks::tensor_set trace = read();
  ASSERT_EQ(names_in(trace), (names{"layers.0.q", "layers.0.q#2"}));
  EXPECT_EQ(values_of<int>(trace.tensors[1])[0], 3);
  EXPECT_EQ(attribute(trace.tensors[1], "step"), "3");
  EXPECT_WARNING(trace, "the run chose ranks 1");
}

TEST_F(host_trace, says_why_a_range_of_steps_recorded_nothing) {
  set("KERNELSCOPE_TRACE_STEPS", "0");
  trace_one();
  EXPECT_WARNING(read(), "nothing was recorded");
  EXPECT_WARNING(read(), "the program began none");
}

TEST_F(host_trace, watch_keeps_the_history_and_the_first_tensor_past_the_limit) {
  set("KERNELSCOPE_TRACE_MODE", "watch");
  set("KERNELSCOPE_TRACE_LIMIT", "100");
  set("KERNELSCOPE_TRACE_HISTORY", "4");
  const std::int64_t token = 50000;
  values[5] = NAN;
  {
    const ks::tracer tracer(folder());
    for (int step = 0; step < 200; ++step) {
      ks::trace_step();
      values[3] = static_cast<float>(-step);
      KS_TRACE("token", ks::view(&token, {1}));
      KS_TRACE("x", ks::view(values.data(), {3, 2}), {}, {2});
    }
  }
  const ks::tensor_set trace = read();
  ASSERT_EQ(names_in(trace), (names{"x#100", "token#101", "x#101", "token#102", "x#102"}));
  EXPECT_WARNING(trace, "found -101, past the limit of 100, in x#102 at [1, 1]: row 1, step 101, rank 0");
  EXPECT_WARNING(trace, "the last 5 of 204 trace points");
  EXPECT_WARNING(trace, "A summary cannot reveal");
  EXPECT_EQ(values_of<float>(trace.tensors[4])[3], -101);
  EXPECT_EQ(attribute(trace.tensors[4], "alarm"), "limit");

  EXPECT_ERROR(trace.tensors[2].read(), "only a summary");
  const ks::summary kept = ks::io::stored_summary(trace.tensors[2]).value();
  EXPECT_TRUE(kept.shape == (ks::dims{3, 2}) && kept.type == ks::dtype::f32);
  EXPECT_EQ(std::tuple(kept.count, double{kept.min}, double{kept.max}, kept.mean), std::tuple(4, -100, 3, -23.5));
  EXPECT_NEAR(kept.stddev, std::sqrt(10014.0 / 4 - 23.5 * 23.5), 1e-9);
}

TEST_F(host_trace, watch_stops_at_an_alarm_whose_values_the_gpu_did_not_keep) {
  set("KERNELSCOPE_TRACE_MODE", "watch");
  const auto chosen = ks::recording::settings::from_environment(folder(), {});
  ks::recording::troubles troubles;
  ks::recording::archive files(chosen, troubles);
  std::vector<ks::recording::record> records(3);
  for (ks::recording::record& next : records) {
    next = {ks::recording::describe_point("x", ks::view(values), {}, {}), 0, 6, nullptr, ks::ring::digest{}};
  }
  records[1].digest->nans = 1;
  files.write(std::move(records));
  EXPECT_EQ(names_in(read()), (names{"x", "x#2"}));
  EXPECT_WARNING(read(), "found nan in x#2: row unknown");
}

TEST_F(host_trace, watch_names_its_alarm_when_the_values_exceed_the_budget) {
  set("KERNELSCOPE_TRACE_MODE", "watch");
  set("KERNELSCOPE_TRACE_BUDGET", "32KiB");
  values.resize(100000, INFINITY);
  trace_one();
  EXPECT_WARNING(read(), "found inf in x at [6]");
  EXPECT_WARNING(read(), "no room for its values");
  EXPECT_EQ(ks::io::stored_summary(read().tensors.at(0)).value().inf_count, 100000 - 6);
}

}  // namespace
