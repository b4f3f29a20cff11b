// Another tool for NVTX, built on NVIDIA's headers, as Nsight is. It prints what it is told.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <cstdlib>

static nvtxRangeId_t count;
static nvtxRangeId_t start(const char *name) { return printf("start %s\n", name), fflush(stdout), ++count; }
static void end(nvtxRangeId_t id) { printf("end %d\n", int(id)), fflush(stdout); }
static int push(const char *name) { return printf("push %s\n", name), fflush(stdout), 0; }

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_of) {
    auto *about = static_cast<const NvtxExportTableVersionInfo *>(export_of(NVTX_ETID_VERSIONINFO));
    auto *callbacks = static_cast<const NvtxExportTableCallbacks *>(export_of(NVTX_ETID_CALLBACKS));
    if (about->struct_size != sizeof *about || about->version != NVTX_VERSION || callbacks->struct_size != sizeof *callbacks) abort();
    about->SetInjectionNvtxVersion(NVTX_VERSION);
    const unsigned sizes[] = {0, NVTX_CBID_CORE_SIZE, NVTX_CBID_CUDA_SIZE, NVTX_CBID_OPENCL_SIZE, NVTX_CBID_CUDART_SIZE,
                              NVTX_CBID_CORE2_SIZE, NVTX_CBID_SYNC_SIZE};
    NvtxFunctionTable table;
    for (unsigned module = NVTX_CB_MODULE_SIZE, size; --module;) {
        if (!callbacks->GetModuleFunctionTable(NvtxCallbackModule(module), &table, &size) || size != sizes[module]) abort();
        for (unsigned id = 1; id < size; id++) *table[id] = nullptr;
    }
    *table[NVTX_CBID_CORE_RangeStartA] = NvtxFunctionPointer(start);
    *table[NVTX_CBID_CORE_RangeEnd] = NvtxFunctionPointer(end);
    *table[NVTX_CBID_CORE_RangePushA] = NvtxFunctionPointer(push);
    return 1;
}
