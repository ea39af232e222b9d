"""The benchmarks: `python -m benchmarks [race|partial|calls|scale|startup] [names...]`."""
