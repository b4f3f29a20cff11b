// A library with its own copy of NVIDIA's NVTX, which uses every kind of range.
#include <nvtx3/nvToolsExt.h>

#include <thread>

static nvtxEventAttributes_t named(nvtxMessageType_t type, const void *message) {
    nvtxEventAttributes_t event = {};
    event.version = NVTX_VERSION, event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    event.messageType = type, event.message.ascii = static_cast<const char *>(message);
    return event;
}

extern "C" int push(const char *name) { return nvtxRangePushA(name); }

extern "C" int pop() { return nvtxRangePop(); }

extern "C" void every_kind() {
    nvtxDomainHandle_t one = nvtxDomainCreateA("one"), two = nvtxDomainCreateW(L"two");
    auto plain = named(NVTX_MESSAGE_TYPE_ASCII, "plain"), wide = named(NVTX_MESSAGE_TYPE_UNICODE, L"模型");
    auto kept = named(NVTX_MESSAGE_TYPE_REGISTERED, nvtxDomainRegisterStringA(one, "kept"));
    auto kept_wide = named(NVTX_MESSAGE_TYPE_REGISTERED, nvtxDomainRegisterStringW(two, L"kept wide"));
    auto none = named(NVTX_MESSAGE_UNKNOWN, nullptr);
    nvtxRangePop();
    nvtxMarkA("a"), nvtxMarkW(L"w"), nvtxMarkEx(&none), nvtxDomainMarkEx(one, &plain);
    nvtxRangeEnd(nvtxRangeStartW(L"started")), nvtxRangeEnd(nvtxRangeStartEx(&plain));
    nvtxDomainRangeEnd(one, nvtxDomainRangeStartEx(one, &wide));
    nvtxRangePushW(L"outer"), nvtxRangePushEx(&wide), nvtxRangePop(), nvtxRangePop();
    nvtxDomainRangePushEx(one, &kept), nvtxDomainRangePushEx(two, &kept_wide);
    nvtxDomainRangePop(one), nvtxMarkA("between"), nvtxDomainRangePop(two);
    std::thread(nvtxRangeEnd, nvtxRangeStartA("handed over")).join();
    nvtxMarkA("after");
}
