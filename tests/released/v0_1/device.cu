// The device API of release 0.1, for nvcc and hipcc. It must compile and link; tests/kernel checks what it computes.

#include <kernelscope/kernel.cuh>
#include <kernelscope/kernel_log.hpp>

namespace ks = kernelscope;

namespace {

static_assert(ks::ceil_div(7, 2) == 4 && ks::round_up(7, 4) == 8 && ks::round_down(7, 4) == 4);
static_assert(sizeof(ks::aligned_vector<float, 3>) == 12 && alignof(ks::aligned_vector<ks::f16, 8>) == 16);
static_assert(ks::thread_filter().blocks(0, 2).warps(0, 1).threads(0, 4).selects(1, 0, 3));

template <class T>
__device__ void never_instantiated() {
  ks::static_print<T>();
}

template <int Width>
__global__ void scale(float* data, const float* factors, unsigned vectors, ks::divider<unsigned> per_row) {
  using vector = ks::aligned_vector<float, Width>;
  auto* wide = reinterpret_cast<vector*>(data);
  for (auto i : ks::grid_range(vectors)) {
    const auto [quotient, remainder] = per_row.divmod(i);
    wide[i] *= ks::load_readonly(factors + i / per_row);
    const vector clamped = ks::min(ks::max(-wide[i] + 1.0F, vector::filled(0)), vector::filled(6));
    wide[i] = ks::vector_cast<float>(ks::vector_cast<ks::bf16>(clamped));
    wide[i][wide[i].size() - 1] += quotient + remainder + i % per_row;
  }
}

__global__ void cooperate(float* out, const int* sorted, int count) {
  float* staged = ks::dynamic_shared<float>(16);
  for (auto i : ks::block_range(ks::threads_per_block())) staged[i] = ks::lower_bound(sorted, count, i);
  float value = ks::upper_bound(sorted, count, ks::lane_id()) + ks::warp_id() + ks::flat_block_id();
  for (auto y : ks::grid_range_y(2)) value += y;
  for (auto z : ks::grid_range_z(2)) value += z;
  value += ks::shuffle(value, 0) + ks::shuffle_up(value, 1) + ks::shuffle_down(value, 1);
  value += ks::shuffle_xor(value, 1, ks::warp_size, ks::all_lanes);
  value = ks::warp_reduce(value) + ks::warp_reduce(value, ks::minimum{}, 8);
  value = ks::block_reduce(value, ks::plus{}) + ks::block_reduce(value, ks::maximum{});
  out[ks::global_thread_id()] = ks::max(value, staged[ks::flat_thread_id()]);
}

__global__ void look(ks::log_writer log) {
  __shared__ int staged[2][16];
  for (auto i : ks::block_range(32)) staged[i / 16][i % 16] = i;
  const int own[] = {ks::lane_id(), 1};
  KS_LOG(log, "lane {} is {:x}", own[0], own[0]);
  ks::block_print_tile(log, "staged", ks::tile(staged).with_banks());
  ks::block_print_tile("staged", ks::tile(&staged[0][0], 2, 8, 16, 2));
  ks::block_print_registers("own", own[0], ks::thread_filter().warp(0));
  if (ks::is_selected(ks::thread_filter().block(0).thread(0))) {
    ks::print_tile("own", ks::tile(own));
    ks::print_tile(log, "flat", ks::tile::flat(&staged[0][0], 32, 1, 64));
    ks::print("lane ", own[0]);
    ks::pretty_print(own[1], "\n");
  }
}

}  // namespace

/// Takes device memory: `rows * columns` floats, `rows` factors and `rows` sorted integers.
void launch_all(float* data, const float* factors, const int* sorted, int rows, int columns, ks::stream stream) {
  ks::dispatch_vector_width<float>(ks::alignment_of(data, columns), [&](auto width) {
    const unsigned vectors = rows * columns / width;
    const ks::launch_config config = ks::occupancy_config(scale<width()>, vectors, 0, stream);
    ks::launch(scale<width()>, config, data, factors, vectors, ks::divider<unsigned>(columns / width));
  });
  ks::launch_config config;
  config.grid = {1, 1, 1};
  config.block = dim3(64);
  config.shared_bytes = 1024;
  config.stream = stream;
  ks::launch(cooperate, config, data, sorted, rows);
  ks::check_launch(stream);
}

int main() {
  ks::kernel_log log(4096);
  ks::launch(look, {1, 64, 0, 0}, log.writer(ks::thread_filter().thread(0)));  // NOLINT(modernize-use-nullptr)
  const ks::log_contents contents = log.read();
  std::fputs(ks::to_string(contents).c_str(), stdout);
  log.print(ks::stream(), stderr);
  return contents.kept == 3 && contents.dropped == 0 && contents.fault.empty() && !contents.text.empty() ? 0 : 1;
}
