"""Small CSV files, in the layouts of ncu, `nsys stats` and rocprof v1."""

_NCU = (
    '"ID","Process ID","Process Name","Host Name","Kernel Name","Context","Stream","Block Size","Grid Size"'
)
_BLUR = '"9","a.out","node7","blur(float *, int)","1","7","(16, 16, 1)","(64, 2, 1)","0"'
_LIGHT = '"GPU Speed Of Light Throughput"'
DETAILS = f"""\
==PROF== Connected to process 9 (/home/a.out)
{_NCU},"Device","Section Name","Metric Name","Metric Unit","Metric Value","Rule Name","Rule Description",\
"Estimated Speedup Type","Estimated Speedup"
"0",{_BLUR},{_LIGHT},"Memory Throughput","%","61.84",
"0",{_BLUR},{_LIGHT},"Duration","us","1,031.87",
"0",{_BLUR},"Memory Workload Analysis","Memory Throughput","Gbyte/s","196.46",
"0",{_BLUR},"Launch Statistics","Function Cache Configuration","","CachePreferNone",
"0",{_BLUR},"Launch Statistics","Threads","thread","32,768",
"0",{_BLUR},"SourceCounters","","","","Uncoalesced","It has uncoalesced accesses. See there.","global","74.14"
    The system does not have any NVLink connections.
"1",{_BLUR},{_LIGHT},"Memory Throughput","%","20.16",
"1",{_BLUR},{_LIGHT},"Duration","msecond","2.50",
"""
RAW = f"""\
{_NCU},"Device","device__attribute_display_name","dram__bytes.sum","gpu__time_duration.sum","l1__hits.pct"
"","","","","","","","","","","","Kbyte","ns","%"
"0",{_BLUR},"Tesla T4","1.500000","31872","n/a"
"""
GPU_TRACE = """\
Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Bytes (MB),SrcMemKd,DstMemKd,Device,\
Ctx,Strm,Name
1200,701,1,,,,,,,4.194,Pageable,Device,Tesla T4 (1),1,7,[CUDA memcpy Host-to-Device]
3001,1002,2,64,2,1,128,1,1,,,,Tesla T4 (1),1,7,"blur(float *, int)"
4100,53,3,,,,,,,0.000,Device,,Tesla T4 (1),1,7,[CUDA memset]
"""
API_TRACE = """\
Start (ns),Duration (ns),Name,Result,CorrID,Pid,Tid,T-Pri,Thread Name
1001,999,cudaMemcpy,0,1,9,9,20,python3
2101,51,cudaLaunchKernel,0,2,9,9,20,python3
2201,51,cudaMemsetAsync,0,3,9,9,20,python3
2301,2001,cudaDeviceSynchronize,0,4,9,9,20,python3
"""
RANGES = """\
Start (ns),End (ns),Duration (ns),Name,PID,TID,Lvl,RangeId,ParentId
2051,4502,2451,:step,9,9,0,1,
"""
LAUNCHES = """\
API Start (ns),API Dur (ns),Kernel Start (ns),Kernel Dur (ns),PID,TID,DevId,API Function,GridXYZ,BlockXYZ,\
Kernel Name
2101,51,3001,1002,9,9,1,cudaLaunchKernel,  64    2    1, 128    1    1,"blur(float *, int)"
"""
SUMMARY = "Time (%),Total Time (ns),Instances,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Name\n"
T0 = 3_599_977_333_751_882
RESULTS = f"""\
"Index","KernelName","gpu-id","queue-id","pid","tid","grd","wgr","sig","obj","SQ_WAVES","DispatchNs",\
"BeginNs","EndNs","CompleteNs","DurationNs"
0,"fill.kd",2,0,41,41,1024,64,"0x0","0x7f50",16,{T0},{T0 + 101},{T0 + 302},{T0 + 400},201
1,"blur(float*, int) [clone .kd]",2,0,41,41,512,64,"0x0","0x7f50",8,{T0 + 50},\
{T0 + 403},{T0 + 904},{T0 + 999},501
"""
