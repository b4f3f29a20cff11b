// How the stand-in for the driver tells the stand-in for CUPTI what it does.
#pragma once

#include <cupti.h>

#include <deque>

#include "machine.h"

struct CUctx_st {
    uint32_t device;
};

struct CUstream_st {
    CUcontext context;
    uint32_t id;
    uint64_t idle_at;
    CUgraph capture;
    std::deque<uint64_t> ends;  // of the commands in its queue
};

struct Work {
    CUpti_ActivityKind kind;
    std::string name;
    uint64_t nanoseconds, bytes;
    CUpti_ActivityMemcpyKind direction;
    bool pageable;
    int32_t grid[3], block[3];
    uint64_t start, end;
    uint32_t device, stream, correlation, graph;
    uint64_t node;
    CUpti_ActivityOverheadKind overhead;
    uint32_t registers, shared_bytes;
    CUpti_ActivityUnifiedMemoryCounterKind counter;
};

struct Tool {
    void (*on_call)(CUpti_CallbackId id, CUpti_CallbackData *data);
    void (*on_work)(const Work &work);
};

extern std::atomic<const Tool *> stand_in_tool;
extern "C" uint32_t stand_in_graph_id(CUgraphExec graph);
CUstream stand_in_stream(CUcontext context, CUstream stream);
