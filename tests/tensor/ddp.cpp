// One translation unit for both, since each one with LibTorch is slow to compile.
#include "ddp_cases.hpp"
#include "nccl_cases.hpp"
