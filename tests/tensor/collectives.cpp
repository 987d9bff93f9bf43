// One translation unit for both, since each one with LibTorch is slow to compile.
#include "collective_cases.hpp"
#include "loader_cases.hpp"
