// The loader's threads, without LibTorch, so that the thread sanitizer can check them.
#include <doctest/doctest.h>

#include <ddpnode/detail/base/ordered_pool.hpp>
#include <latch>
#include <support/helpers.hpp>

namespace {

using ddpnode::detail::AtEnd;
using ddpnode::detail::OrderedPool;

TEST_CASE("each item is made once and comes in order, with any number of threads") {
  for (const std::size_t threads : {0U, 1U, 4U, 300U}) {
    CAPTURE(threads);
    std::vector<int> made(200);
    OrderedPool<std::unique_ptr<std::size_t>> pool(threads, AtEnd::join);
    for (std::size_t number = 0; number < made.size(); ++number) {
      pool.submit([&made, number] {
        ++made[number];
        return std::make_unique<std::size_t>(number);
      });
    }
    for (std::size_t number = 0; number < made.size(); ++number) REQUIRE(*pool.take() == number);
    CHECK(made == std::vector(200, 1));
  }
}

TEST_CASE("without threads, the consumer makes an item when it takes it") {
  std::optional<std::thread::id> maker;
  OrderedPool<std::thread::id> pool(0, AtEnd::join);
  pool.submit([&] { return maker.emplace(std::this_thread::get_id()); });
  CHECK(pool.ready());
  CHECK_FALSE(maker.has_value());
  CHECK((pool.take() == std::this_thread::get_id()));
}

TEST_CASE("the destructor waits for the items that are being made") {
  std::latch begun(2);
  std::vector<int> ended(2);  // not atomic: the destructor must order these writes before the check
  {
    OrderedPool<int> pool(2, AtEnd::join);
    for (int& flag : ended) {
      pool.submit([&] {
        begun.count_down();
        std::this_thread::sleep_for(ddpnode::Seconds(0.05));
        return flag = 1;
      });
    }
    begun.wait();
  }
  CHECK(ended == std::vector{1, 1});
}

}  // namespace
