// Runs every test case on every rank. The run fails if any rank fails.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include "test_job.hpp"

namespace {
const ddpnode::Job* the_job = nullptr;
}

const ddpnode::Job& test::job() { return *the_job; }

int main(int argc, char** argv) {
  const ddpnode::Job job(argc, argv, {.stall_timeout = ddpnode::Seconds(60)});
  the_job = &job;
  doctest::Context tests(argc, argv);
  tests.setOption("minimal", !job.topology().is_global_master());
  return tests.run();
}
