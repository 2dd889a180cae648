// Stands in for libnvidia-ml.so.1, and answers from a layout. Its numbers are written out here, not taken from the
// library's declarations, so that a slip there shows. A layout has lines of these kinds:
//
//   card UUID PCI_ID NODES LINK_GROUP MIG   NODES is a list such as 0,1; cards of one group share NVLink; "-" is none
//   fail FUNCTION UUID STATUS               the call returns STATUS for that card, or for any if UUID is "*"
//   throttle BITS                           in hexadecimal
//   p2p STATUS                              what every pair's status is

#include <algorithm>
#include <cstdio>
#include <map>
#include <sstream>
#include <string>
#include <vector>

struct nvmlDevice_st {
  std::string uuid, pci_id, nodes, link_group, mig;
};

namespace {

using card = nvmlDevice_st;
constexpr unsigned success = 0, uninitialised = 1, invalid_argument = 2, not_supported = 3, not_found = 6;

struct {
  std::vector<card> cards;
  std::map<std::pair<std::string, std::string>, unsigned> failures;
  unsigned long long throttle = 0;
  int forced_p2p_status = -1;
} layout;
int sessions = 0;

unsigned planned_status(const char* function, const card* of) {
  for (const std::string& uuid : {std::string("*"), of != nullptr ? of->uuid : ""}) {
    if (const auto found = layout.failures.find({function, uuid}); found != layout.failures.end()) return found->second;
  }
  return success;
}

template <class Body>
unsigned respond(const char* function, const card* of, const Body& body) {
  if (sessions == 0) return uninitialised;
  const unsigned planned = planned_status(function, of);
  return planned != success ? planned : body();
}

unsigned find(std::string card::* field, const char* wanted, card** found) {
  for (card& each : layout.cards) {
    if (each.*field != wanted) continue;
    *found = &each;
    return success;
  }
  return not_found;
}

template <class Value>
unsigned give(Value* out, Value value) {
  *out = value;
  return success;
}

}  // namespace

extern "C" {

void test_nvml_load(const char* text) {
  layout = {};
  std::istringstream lines(text);
  for (std::string line, kind; std::getline(lines, line);) {
    std::istringstream words(line);
    if (!(words >> kind)) continue;
    if (kind == "card") {
      card& added = layout.cards.emplace_back();
      words >> added.uuid >> added.pci_id >> added.nodes >> added.link_group >> added.mig;
    } else if (kind == "fail") {
      std::string function, uuid;
      words >> function >> uuid;
      words >> layout.failures[{function, uuid}];
    } else if (kind == "throttle") {
      words >> std::hex >> layout.throttle;
    } else if (kind == "p2p") {
      words >> layout.forced_p2p_status;
    }
  }
}

int test_nvml_sessions() { return sessions; }

unsigned nvmlInit_v2() {
  const unsigned status = planned_status(__func__, nullptr);
  if (status == success) ++sessions;
  return status;
}

unsigned nvmlShutdown() { return sessions-- > 0 ? success : uninitialised; }

unsigned nvmlSystemGetDriverVersion(char* text, unsigned size) {
  return respond(__func__, nullptr,
                 [=] { return std::snprintf(text, size, "580.12.03") > 0 ? success : invalid_argument; });
}

unsigned nvmlDeviceGetHandleByUUID(const char* uuid, card** found) {
  return respond(__func__, nullptr, [=] { return find(&card::uuid, uuid, found); });
}

unsigned nvmlDeviceGetHandleByPciBusId_v2(const char* pci_id, card** found) {
  return respond(__func__, nullptr, [=] { return find(&card::pci_id, pci_id, found); });
}

unsigned nvmlDeviceGetMigMode(card* of, unsigned* current, unsigned* pending) {
  *pending = 1;
  return respond(__func__, of,
                 [=] { return of->mig == "-" ? not_supported : give(current, of->mig == "on" ? 1U : 0U); });
}

unsigned nvmlDeviceGetP2PStatus(card* from, card* to, unsigned capability, unsigned* status) {
  return respond(__func__, from, [=] {
    if (capability != 2) return invalid_argument;
    if (layout.forced_p2p_status >= 0) return give(status, static_cast<unsigned>(layout.forced_p2p_status));
    return give(status, from->link_group != "-" && from->link_group == to->link_group ? 0U : 5U);
  });
}

unsigned nvmlDeviceGetNvLinkState(card* of, unsigned, unsigned* active) {
  return respond(__func__, of, [=] { return of->link_group == "-" ? not_supported : give(active, 1U); });
}

unsigned nvmlDeviceGetMemoryAffinity(card* of, unsigned words, unsigned long* nodes, unsigned scope) {
  return respond(__func__, of, [=] {
    if (scope != 0) return invalid_argument;
    std::fill_n(nodes, words, 0);
    std::istringstream list(of->nodes);
    for (std::string node; of->nodes != "-" && std::getline(list, node, ',');) {
      nodes[std::stoul(node) / 64] |= 1UL << (std::stoul(node) % 64);
    }
    return success;
  });
}

// As in older drivers, the newer name of this call is missing.
unsigned nvmlDeviceGetCurrentClocksThrottleReasons(card* of, unsigned long long* reasons) {
  return respond(__func__, of, [=] { return give(reasons, layout.throttle); });
}
}
