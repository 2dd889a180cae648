#include "backend/nvml.hpp"

#include <dlfcn.h>

#include <fstream>
#include <sstream>

#include "kernelscope/machine.hpp"
#include "machine/survey.hpp"
#include "support/expect_error.hpp"
#include "timing/benchmark/throttle_watch.hpp"

namespace {

using ks::answer;
using ks::connection;

template <class Function>
Function* control(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(KS_TEST_NVML, RTLD_NOW), name));
}

class nvml : public testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(control<int()>("test_nvml_sessions")(), 0) << "NVML was left initialised"; }
};

void load(const std::string& layout, const std::string& more_lines = "") {
  std::ostringstream text;
  ASSERT_TRUE(text << std::ifstream(KS_SOURCE_DIR "/tests/machine/layouts/" + layout + ".txt").rdbuf());
  control<void(const char*)>("test_nvml_load")((text.str() + more_lines).c_str());
}

/// The runtime's devices under CUDA_VISIBLE_DEVICES=cards.
std::vector<ks::device_facts> visible(const std::vector<int>& cards) {
  std::vector<ks::device_facts> devices(cards.size());
  for (std::size_t i = 0; i < cards.size(); ++i) {
    devices[i].index = static_cast<int>(i);
    devices[i].uuid = "GPU-" + std::to_string(cards[i]);
  }
  return devices;
}

connection always_peers(int, int) { return {answer::yes}; }

ks::topology survey(const std::vector<ks::device_facts>& devices, const char* library = KS_TEST_NVML,
                    connection (*runtime)(int, int) = always_peers) {
  return ks::machine::survey(devices, runtime, ks::nvml::session(library));
}

std::string picture(const ks::topology& found, answer connection::* question) {
  std::string text;
  for (const auto& row : found.matrix) {
    if (!text.empty()) text += ' ';
    for (const connection& pair : row)
      text += pair.*question == answer::yes ? 'y' : pair.*question == answer::no ? 'n' : '?';
  }
  return text;
}

TEST_F(nvml, eight_cards_on_a_switch_and_two_nodes) {
  load("switched");
  const ks::topology all = survey(visible({0, 1, 2, 3, 4, 5, 6, 7}));
  EXPECT_EQ(all.all_pairs().peer_access, answer::yes);
  EXPECT_EQ(all.all_pairs().nvlink, answer::yes);
  EXPECT_EQ(all.all_pairs().same_numa_node, answer::no);
  EXPECT_EQ(picture(all, &connection::same_numa_node),
            "yyyynnnn yyyynnnn yyyynnnn yyyynnnn nnnnyyyy nnnnyyyy nnnnyyyy nnnnyyyy");
  EXPECT_EQ(survey(visible({4, 5, 6, 7})).all_pairs().same_numa_node, answer::yes);
}

TEST_F(nvml, reordered_devices_are_matched_by_identity) {
  load("bridged");
  const ks::topology found = survey(visible({3, 0, 2, 1}));
  EXPECT_EQ(picture(found, &connection::nvlink), "ynyn nyny ynyn nyny");
  EXPECT_EQ(picture(found, &connection::same_numa_node), "ynnn nyyy nyyy nyyy");
}

TEST_F(nvml, the_runtime_is_asked_about_the_real_pair) {
  load("switched");
  const auto eight = visible({0, 1, 2, 3, 4, 5, 6, 7});
  const auto only_six_to_three = [](int from, int to) {
    return connection{from == 6 && to == 3 ? answer::yes : answer::no};
  };
  const ks::topology found = survey({eight[6], eight[3]}, KS_TEST_NVML, only_six_to_three);
  EXPECT_EQ(found.between(6, 3).peer_access, answer::yes);
  EXPECT_EQ(found.between(3, 6).peer_access, answer::no);
  EXPECT_ERROR(found.between(0, 1), "is not among its devices");
  EXPECT_ERROR(survey({eight[6], eight[6]}), "device 6 is listed twice");
  EXPECT_ERROR(survey({}).all_pairs(), "no devices");
}

TEST_F(nvml, mig_instances_are_found_through_their_card) {
  load("mig");
  auto devices = visible({100, 101, 1, 2});
  devices[0].pci_bus_id = devices[1].pci_bus_id = "00000000:07:00.0";
  EXPECT_EQ(picture(survey(devices), &connection::nvlink), "ynnn nynn nnyy nnyy");
  EXPECT_EQ(picture(survey(devices), &connection::same_numa_node), "yyyn yyyn yyyn nnny");
}

TEST_F(nvml, not_supported_is_unknown) {
  load("unlinked");
  const ks::topology found = survey(visible({0, 1, 2, 3}));
  EXPECT_EQ(picture(found, &connection::nvlink), "y??? ?y?? ??y? ???y");
  EXPECT_EQ(picture(found, &connection::same_numa_node), "y??? ?y?? ??y? ???y");
}

TEST_F(nvml, a_failure_never_becomes_a_no) {
  for (const char* failure : {"fail nvmlInit_v2 * 9", "fail nvmlDeviceGetHandleByUUID * 4",
                              "fail nvmlDeviceGetP2PStatus * 3", "p2p 6", "p2p 7"}) {
    load("switched", failure);
    const connection all = survey(visible({0, 1})).all_pairs();
    EXPECT_EQ(all.nvlink, answer::unknown) << failure;
    EXPECT_NE(all.same_numa_node, answer::no) << failure;
    EXPECT_EQ(all.peer_access, answer::yes) << failure;
  }
}

TEST_F(nvml, a_lost_card_leaves_the_others_known) {
  load("switched", "fail nvmlDeviceGetMemoryAffinity GPU-1 15");
  const ks::topology found = survey(visible({0, 1, 4}));
  EXPECT_EQ(picture(found, &connection::same_numa_node), "y?n ?y? n?y");
  EXPECT_EQ(found.all_pairs().same_numa_node, answer::no);
  EXPECT_EQ(survey(visible({0, 1, 2})).all_pairs().same_numa_node, answer::unknown);
}

TEST_F(nvml, without_the_library_only_the_runtime_answers) {
  for (const char* library : {"libkernelscope-no-such-library.so", "libm.so.6", static_cast<const char*>(nullptr)}) {
    const connection all = survey(visible({0, 1}), library).all_pairs();
    EXPECT_EQ(all.nvlink, answer::unknown);
    EXPECT_EQ(all.same_numa_node, answer::unknown);
    EXPECT_EQ(ks::nvml::session(library).driver_version(), "");
  }
  const auto knows_its_links = [](int, int) { return connection{answer::yes, answer::yes}; };
  EXPECT_EQ(survey(visible({0, 1}), nullptr, knows_its_links).all_pairs().nvlink, answer::yes);
}

TEST_F(nvml, gives_the_kernel_drivers_version) {
  load("switched");
  EXPECT_EQ(ks::nvml::session(KS_TEST_NVML).driver_version(), "580.12.03");
}

TEST_F(nvml, throttling_is_power_and_heat_but_not_idling) {
  const auto watched = [](const char* line) {
    load("switched", line);
    ks::benchmarking::throttle_watch watch(visible({5})[0], KS_TEST_NVML);
    watch.look();
    ks::timing result;
    watch.label(result);
    return result;
  };
  EXPECT_EQ(watched("throttle 3").throttled, false);
  EXPECT_TRUE(watched("throttle 3").warnings.empty());
  EXPECT_EQ(watched("throttle 4").throttled, true);
  EXPECT_TRUE(watched("throttle 4").warnings.at(0).ends_with("because of power"));
  EXPECT_TRUE(watched("throttle 48").warnings.at(0).ends_with("because of heat"));
  EXPECT_EQ(watched("fail nvmlDeviceGetCurrentClocksThrottleReasons * 3").throttled, std::nullopt);
}

TEST_F(nvml, the_report_shows_each_matrix) {
  load("bridged", "fail nvmlDeviceGetMemoryAffinity GPU-2 3");
  ks::machine_report machine;
  const auto devices = visible({0, 1, 2});
  for (const ks::device_facts& each : devices) machine.devices.push_back({each, {}, {}, "held by another process"});
  machine.connections = survey(devices);
  const std::string text = to_string(machine), json = to_json(machine);
  EXPECT_NE(text.find("NVLink, all pairs: no\n"
                      "         0    1    2\n"
                      "    0    -  yes   no\n"
                      "    1  yes    -   no\n"
                      "    2   no   no    -\n"),
            std::string::npos)
      << text;
  EXPECT_NE(text.find("Same NUMA node, all pairs: unknown"), std::string::npos) << text;
  EXPECT_NE(text.find("held by another process"), std::string::npos) << text;
  EXPECT_NE(json.find(R"("same_numa_node": [["yes", "yes", "unknown"], )"), std::string::npos) << json;
  EXPECT_NE(json.find(R"("free_bytes": null)"), std::string::npos) << json;
}

}  // namespace
