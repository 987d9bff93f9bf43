// What the tests with tensors share.
#pragma once

#include <ATen/record_function.h>

#include <ddpnode/ddp.hpp>
#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/transport/tensors.hpp>
#undef CHECK  // LibTorch has one too

#include <support/helpers.hpp>
#include <support/test_job.hpp>

namespace test {

inline int rank() { return job().topology().rank(); }
inline int ranks() { return job().topology().size(); }
inline bool is_last() { return rank() == ranks() - 1; }
inline std::string name_of(int rank) { return job().topology().name_of(rank); }

/// The same numbers wherever the seed is the same.
inline torch::Tensor random(at::IntArrayRef shape, int seed, torch::Dtype type = torch::kDouble) {
  return torch::randn(shape, at::detail::createCPUGenerator(seed), torch::kDouble).to(type);
}

inline double distance(const torch::Tensor& a, const torch::Tensor& b) {
  return (a.cpu() - b.cpu()).abs().max().item<double>();
}

inline std::string bits_of(const torch::Tensor& tensor) {
  const torch::Tensor host = ddpnode::detail::on_host(tensor);
  return {static_cast<const char*>(host.data_ptr()), host.nbytes()};
}

inline bool same_bits(const torch::Tensor& a, const torch::Tensor& b) {
  return a.sizes() == b.sizes() && a.dtype() == b.dtype() && bits_of(a) == bits_of(b);
}

/// Collective. It uses none of the tensor collectives, which are under test.
inline bool same_on_all_ranks(const torch::Tensor& tensor) {
  const ddpnode::detail::MpiCall call(job().context(), "same_on_all_ranks");
  const auto all = call.all_gather(bits_of(tensor));
  return std::ranges::count(all, all.front()) == ranks();
}

/// Counts this thread's calls of one of LibTorch's operators, but not those from inside another. One at a time.
class CallCount {
 public:
  explicit CallCount(std::string_view name) {
    state() = {name};
    const auto enter = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
      if (state().depth++ == 0 && state().name == call.name()) ++state().calls;
      return nullptr;
    };
    const auto leave = [](const at::RecordFunction&, at::ObserverContext*) { --state().depth; };
    handle_ = at::addThreadLocalCallback(at::RecordFunctionCallback(enter, leave).scopes({at::RecordScope::FUNCTION}));
  }
  CallCount(const CallCount&) = delete;
  CallCount& operator=(const CallCount&) = delete;
  ~CallCount() { at::removeCallback(handle_); }

  [[nodiscard]] int value() const { return state().calls; }

 private:
  struct State {
    std::string_view name;
    int depth = 0;
    int calls = 0;
  };
  static State& state() {
    thread_local State instance;
    return instance;
  }

  at::CallbackHandle handle_;
};

}  // namespace test
