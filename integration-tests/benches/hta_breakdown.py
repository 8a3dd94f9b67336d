"""Prints the seconds that HolisticTraceAnalysis takes to load a folder of traces and break down its time and kernels.

Starting Python and importing the library are not counted.
"""

import sys
import time

from hta.trace_analysis import TraceAnalysis

start = time.perf_counter()
analysis = TraceAnalysis(trace_dir=sys.argv[1])
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
print(time.perf_counter() - start)
