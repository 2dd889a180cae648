#include <atomic>
#include <cmath>
#include <random>
#include <thread>

#include "backend/ring/send_digest.hpp"
#include "kernelscope/narrow_float.hpp"
#include "trace/record/archive.hpp"
#include "trace/record/sequencer.hpp"
#include "trace/ring/ring_reader.hpp"
#include "trace/trace_fixture.hpp"

// The kernels' own code, run by blocks of one host thread, against the real reader.

namespace {

namespace ring = ks::ring;
using ks::recording::record;

struct host_block {
  static constexpr unsigned threads = 1, first_worker = 0;
  unsigned place = 0, blocks = 1;

  unsigned index() const { return place; }
  unsigned count() const { return blocks; }
  unsigned thread() const { return 0; }
  template <class Value>
  Value share(Value value) const {
    return value;
  }
  std::uint64_t sum(std::uint64_t value) const { return value; }
  template <class Digest>
  Digest merge(Digest value) const {
    return value;
  }
  bool any(bool flag) const { return flag; }
  void flush() const { std::atomic_signal_fence(std::memory_order_seq_cst); }
  static std::uint64_t add(std::uint64_t& target, std::uint64_t amount) {
    return std::atomic_ref(target).fetch_add(amount);
  }
  static std::uint64_t load(std::uint64_t& source) { return std::atomic_ref(source).load(); }
  static void store(std::uint64_t& target, std::uint64_t value) { std::atomic_ref(target).store(value); }
  static void pause() { usleep(100); }
};

class trace_ring : public testing::Test {
 protected:
  static constexpr std::uint64_t capacity = ring::smallest_capacity, key = 0x1234567890ABCDEF;

  ring::job job_for(const ks::tensor_view& tensor, const char* name = "x") {
    const auto origin = ks::recording::describe_point(name, tensor, {}, {});
    return {.source = ks::collapse(tensor),
            .point = points.keep(origin),
            .bytes = origin->bytes(),
            .in_graph = true,
            .is_floating = is_floating(tensor.type()),
            .rows = origin->rows(),
            .row_size = origin->row_size(),
            .valid_rows = origin->rows()};
  }

  /// The blocks run one after another, last first: none may depend on another being resident.
  void snapshot(const ring::job& work, unsigned blocks = 3) {
    const auto send = work.is_direct() ? ring::send_snapshot<true, host_block> : ring::send_snapshot<false, host_block>;
    for (unsigned i = blocks; i-- > 0;) send({i, blocks}, control, work, ring::chunking_for(work.bytes));
  }

  template <class Reader, bool OneGroup = false>
  void digest(const ring::job& work, unsigned blocks = 3) {
    for (unsigned i = blocks; i-- > 0;) ring::send_digest<Reader, OneGroup>(host_block{i, blocks}, control, work);
  }

  void drain_until(std::size_t count) {
    while (received.size() < count) {
      if (!reader.drain(receive)) usleep(100);
    }
  }

  unsigned char* record_at(std::uint64_t position) { return ring::record_at(memory.data(), capacity, position); }

  std::vector<ring::mailbox> memory{2 + (capacity + ring::overhang) / sizeof(ring::mailbox)};
  ring::control control{1, memory.data(), capacity, key, INT64_MIN, INT64_MAX, 0, 0, INFINITY};
  ks::recording::point_table points;
  ks::recording::troubles troubles;
  ks::recording::ring_reader reader{memory[0], capacity, key, points, troubles};
  std::vector<record> received;
  ks::recording::ring_reader::sink receive = [this](record next) { received.push_back(std::move(next)); };
};

TEST_F(trace_ring, carries_every_dtype_and_layout_round_the_ring) {
  const std::vector<unsigned char> bytes = noise(assorted_bytes);
  for (const ks::tensor_view& view : assorted_views(bytes.data())) {
    received.clear();
    snapshot(job_for(view));
    reader.drain(receive);
    ASSERT_EQ(received.size(), 1U);
    EXPECT_EQ(codes_of(received[0].view()), codes_of(view)) << info(view.type()).name;
  }
  EXPECT_GT(control.claimed, capacity);
}

TEST_F(trace_ring, forgets_the_point_of_a_destroyed_graph_once_its_records_are_read) {
  const std::vector<float> values = {1, 2};
  const ring::job gone = job_for(ks::view(values), "gone"), older = job_for(ks::view(values), "older");
  snapshot(older);
  snapshot(gone);
  points.retire(gone.point);
  const ring::job newer = job_for(ks::view(values), "newer");
  points.find(points.keep(points.find(older.point), 1));  // Another GPU's ring says nothing of this one.
  snapshot(newer);
  reader.drain(receive);
  ASSERT_EQ(received.size(), 3U);
  EXPECT_EQ(received[1].origin->name, "gone");
  EXPECT_EQ(points.find(gone.point), nullptr);

  points.retire(newer.point);
  points.abandon_expected();
  EXPECT_EQ(points.find(newer.point), nullptr);
  EXPECT_NE(points.find(older.point), nullptr);
}

TEST_F(trace_ring, streams_wait_for_room_with_tensors_larger_than_the_ring) {
  constexpr std::size_t streams = 4, rounds = 8;
  const std::vector<unsigned char> bytes = noise(4 * capacity);
  std::vector<std::jthread> kernels;
  kernels.reserve(streams);
  for (unsigned seed = 0; seed < streams; ++seed) {
    kernels.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (std::size_t round = 0; round < rounds; ++round) {
        snapshot(job_for(ks::view(bytes.data(), {1 + (random() % bytes.size() >> 2 * (round % 4))})), 1 + random() % 5);
      }
    });
  }
  drain_until(streams * rounds);
  for (const record& next : received) EXPECT_EQ(std::memcmp(next.values.get(), bytes.data(), next.origin->bytes()), 0);
}

TEST_F(trace_ring, large_tensors_of_several_streams_go_straight_into_files) {
  constexpr std::size_t streams = 3;
  const trace_sandbox sandbox;
  auto chosen = ks::recording::settings::from_environment(sandbox.folder(), {});
  chosen.threads = streams;
  ks::recording::archive files(chosen, troubles);
  ks::recording::ring_reader storing{memory[0], capacity, key, points, troubles, &files.store()};
  const std::vector<unsigned char> bytes = noise((2 << 20) + 1001);
  std::vector<std::jthread> kernels(streams);
  for (unsigned stream = 0; stream < streams; ++stream) {
    kernels[stream] = std::jthread([&, stream] { snapshot(job_for(ks::view(bytes)), 1 + 2 * stream); });
  }
  while (received.size() < streams) {
    if (!storing.drain(receive)) usleep(100);
  }
  for (const record& next : received) EXPECT_TRUE(next.file && !next.values);
  files.write(std::move(received));
  const ks::tensor_set trace = sandbox.read();
  ASSERT_EQ(names_in(trace), (names{"x", "x#2", "x#3"}));
  for (const ks::stored_tensor& tensor : trace.tensors) EXPECT_TRUE(values_of<unsigned char>(tensor) == bytes);
}

TEST_F(trace_ring, reads_nothing_until_every_bit_of_it_has_arrived) {
  const std::vector<unsigned char> bytes = noise(64);
  snapshot(job_for(ks::view(bytes)));
  for (const std::size_t part : {0U, ring::alignment}) {
    for (std::size_t bit = 0; bit < 64 * 8; ++bit) {
      record_at(0)[part + bit / 8] ^= 1 << bit % 8;
      ASSERT_FALSE(reader.drain(receive)) << part << ' ' << bit;
      record_at(0)[part + bit / 8] ^= 1 << bit % 8;
    }
  }
  EXPECT_TRUE(reader.drain(receive));
  std::memcpy(record_at(control.claimed), record_at(0), control.claimed);
  EXPECT_FALSE(reader.drain(receive)) << "a record from another position is stale";
}

TEST_F(trace_ring, reads_no_digest_until_every_bit_of_it_has_arrived) {
  const float value = 1;
  digest<ring::element_reader>(job_for(ks::view(&value, {1})), 1);
  for (std::size_t bit = 0; bit < sizeof(ring::line) * 8; ++bit) {
    record_at(0)[bit / 8] ^= 1 << bit % 8;
    ASSERT_FALSE(reader.drain(receive)) << bit;
    record_at(0)[bit / 8] ^= 1 << bit % 8;
  }
  EXPECT_TRUE(reader.drain(receive));
}

TEST_F(trace_ring, digests_hold_squares_beyond_the_range_of_a_float) {
  for (const double value : {0x1p100, 0x1p-100}) {
    const std::vector<ks::bf16> values(16, ks::bf16(value));
    digest<ring::word_reader<16, ring::upper_bits_of_float<16>>>(job_for(ks::view(values)));
    reader.drain(receive);
    EXPECT_EQ(received.back().digest->sum_of_squares, 16 * value * value);
  }
}

TEST_F(trace_ring, salvages_what_lies_behind_a_dead_kernel) {
  const std::vector<unsigned char> bytes = noise(10000);
  snapshot(job_for(ks::view(bytes), "dies"));
  std::memset(record_at(0), 0, sizeof(ring::header));
  snapshot(job_for(ks::view(bytes), "lives"));
  EXPECT_FALSE(reader.drain(receive));
  reader.salvage(receive);
  reader.abandon_unfinished();
  ASSERT_EQ(received.size(), 1U);
  EXPECT_EQ(received[0].origin->name, "lives");
  EXPECT_EQ(troubles.lost(), 1);
}

TEST_F(trace_ring, a_waiting_kernel_gives_up_when_the_reader_stops) {
  const std::vector<unsigned char> bytes = noise(4 * capacity);
  std::thread kernel([&] { snapshot(job_for(ks::view(bytes))); });
  reader.stop();
  kernel.join();
  EXPECT_EQ(control.enabled, 0U);
}

TEST_F(trace_ring, graph_points_claim_nothing_outside_the_chosen_steps) {
  const int value = 7;
  control.first_step = control.last_step = 2;
  for (control.replayed_steps = 0; control.replayed_steps < 5; ++control.replayed_steps) {
    snapshot(job_for(ks::view(&value, {1})));
  }
  reader.drain(receive);
  ASSERT_EQ(received.size(), 1U);
  EXPECT_EQ(received[0].step, 2);
}

TEST_F(trace_ring, digests_cover_the_valid_rows_and_the_first_alarm_keeps_its_tensor) {
  std::vector<ks::bf16> values(5 * 7, ks::bf16(NAN));
  for (int i = 0; i < 3 * 7; ++i) values[i] = ks::bf16(i - 2);
  ring::job work = job_for(ks::view(values.data(), {5, 7}));
  std::int32_t valid = 3;
  work.count = &valid;
  using word_reader = ring::word_reader<16, ring::upper_bits_of_float<16>>;
  digest<word_reader>(work);
  digest<ring::element_reader>(work);
  valid = -1;
  digest<word_reader, true>(work, 5);
  digest<word_reader>(work);
  reader.drain(receive);

  ASSERT_EQ(received.size(), 4U);
  for (std::size_t i = 0; i < received.size(); ++i) {
    const ring::digest& got = *received[i].digest;
    EXPECT_EQ(std::tuple(got.min, got.max, got.sum, got.sum_of_squares, got.zeros), std::tuple(-2, 18, 168, 2114, 1U));
    EXPECT_EQ(got.nans, i < 2 ? 0U : 14U);
    EXPECT_EQ(received[i].values != nullptr, i == 2);
  }
  EXPECT_EQ(codes_of(received[2].view()), codes_of(ks::view(values)));
}

TEST(trace_sequencer, holds_a_host_record_behind_earlier_device_points_but_not_for_ever) {
  ks::recording::point_table points;
  ks::recording::sequencer order(points);
  const auto named = [](const char* name) { return record{ks::recording::describe_point(name, {}, {}, {})}; };
  const auto taken = [&] {
    std::string text;
    for (const record& next : order.take()) text += next.origin->name;
    return text;
  };
  const std::uint64_t a = points.expect(named("a").origin);
  order.add_from_host(named("b"));
  points.expect(named("c").origin);
  order.add_from_host(named("d"));
  EXPECT_EQ(taken(), "");
  points.settle(a);
  order.add_from_device(named("a"));
  EXPECT_EQ(taken(), "ab");
  order.release(ks::recording::sequencer::clock::time_point::max());
  EXPECT_EQ(taken(), "d");
  EXPECT_EQ(order.bytes(), 0U);
}

}  // namespace
