// An NVTX tool, loaded as Nsight's is, that prints each range.

#include <cinttypes>
#include <cstdio>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

namespace {

int push(const char* name) { return std::printf("push %.5s\n", name); }
int pop() { return std::printf("pop\n"); }

nvtxRangeId_t start(const char* name) {
  static nvtxRangeId_t count = 0;
  std::printf("start %s %" PRIu64 "\n", name, ++count);
  return count;
}

void end(nvtxRangeId_t range) { std::printf("end %" PRIu64 "\n", range); }

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size) == 0) return 0;
  *table[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  *table[NVTX_CBID_CORE_RangeStartA] = reinterpret_cast<NvtxFunctionPointer>(start);
  *table[NVTX_CBID_CORE_RangeEnd] = reinterpret_cast<NvtxFunctionPointer>(end);
  return 1;
}
