// The body of nccl.hpp: all that touches CUDA and NCCL.
#pragma once

#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <ddpnode/detail/transport/nccl_transport.hpp>
#include <ddpnode/nccl.hpp>

static_assert(NCCL_VERSION_CODE >= NCCL_VERSION(2, 14, 0), "ddpnode needs the non-blocking calls of NCCL 2.14");

namespace ddpnode {
namespace detail {

inline ncclDataType_t nccl_type(at::ScalarType type) {
  const std::map<at::ScalarType, ncclDataType_t> types{
      {at::kFloat, ncclFloat32}, {at::kDouble, ncclFloat64}, {at::kHalf, ncclFloat16}, {at::kBFloat16, ncclBfloat16}};
  if (!types.contains(type)) fail("NCCL cannot sum gradients of type ", c10::toString(type));
  return types.at(type);
}

class CudaNcclDevice final : public NcclDevice {
 public:
  explicit CudaNcclDevice(c10::Device device) : device_(device), stream_(open_stream(device)) {}

  std::string gpu_identity() override {
    cudaDeviceProp properties{};
    C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device_.index()));
    std::string digits;
    for (const char byte : properties.uuid.bytes) digits += hex(static_cast<unsigned char>(byte)).substr(14);
    const auto host = lookup("NCCL_HOSTID");  // with it, NCCL takes one machine for several
    return host ? concat(digits, " of ", *host) : digits;
  }

  std::string make_id() override {
    ncclUniqueId id{};
    check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    return {id.internal, sizeof id.internal};
  }

  void join(const std::string& id, int rank, int size) override {
    make_current(device_);
    rank_ = static_cast<std::size_t>(rank);
    size_ = static_cast<std::size_t>(size);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t comm = nullptr;
    const ncclResult_t result = ncclCommInitRankConfig(&comm, size, WireReader(id).get<ncclUniqueId>(), rank, &config);
    comm_ = comm;
    check(result, "ncclCommInitRankConfig");
  }

  void run(const at::Tensor& tensor, Collective collective) override {
    make_current(device_);
    const auto count = static_cast<std::size_t>(tensor.numel());
    const ncclDataType_t type = nccl_type(tensor.scalar_type());
    char* const whole = bytes_of(tensor).data();
    char* const share = whole + rank_ * (tensor.nbytes() / size_);
    switch (collective) {
      case Collective::scatter:
        return check(ncclReduceScatter(whole, share, count / size_, type, ncclSum, comm_, stream_),
                     "ncclReduceScatter");
      case Collective::gather:
        return check(ncclAllGather(share, whole, count / size_, type, comm_, stream_), "ncclAllGather");
      case Collective::all_reduce:
        return check(ncclAllReduce(whole, whole, count, type, ncclSum, comm_, stream_), "ncclAllReduce");
    }
  }

  void broadcast(const at::Tensor& tensor) override {
    make_current(device_);
    check(ncclBroadcast(tensor.data_ptr(), tensor.data_ptr(), tensor.nbytes(), ncclUint8, 0, comm_, stream_),
          "ncclBroadcast");
  }

  void finalize() override {
    make_current(device_);
    check(ncclCommFinalize(comm_), "ncclCommFinalize");
  }

  bool in_progress() override {
    if (comm_ == nullptr) return false;
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(comm_, &state), "ncclCommGetAsyncError");
    check(state, "NCCL");
    return state == ncclInProgress;
  }

  void protect(const at::Tensor& tensor) override { tensor.record_stream(stream_.unwrap()); }

  void follow_compute() override {
    make_current(device_);
    computed_.record(c10::cuda::getCurrentCUDAStream(device_.index()));
    computed_.block(stream_);
  }

  void lead_compute() override {
    make_current(device_);
    exchanged_.record(stream_);
    exchanged_.block(c10::cuda::getCurrentCUDAStream(device_.index()));
  }

  void copy(const at::Tensor& to, const at::Tensor& from) override {
    const c10::cuda::CUDAStreamGuard on_stream(stream_);
    to.copy_(from);
  }

  Mark mark() override { return mark_on(stream_.unwrap()); }
  Mark mark_compute() override { return mark_on(current_stream(device_)); }

  void destroy() noexcept override {
    cudaSetDevice(device_.index());
    if (comm_ != nullptr) ncclCommDestroy(comm_.exchange(nullptr));
  }

  void abort() noexcept override {
    cudaSetDevice(device_.index());
    if (comm_ != nullptr) ncclCommAbort(comm_.exchange(nullptr));
  }

 private:
  static c10::cuda::CUDAStream open_stream(c10::Device device) {
    make_current(device);
    return c10::cuda::getStreamFromPool(/*isHighPriority=*/true, device.index());
  }

  void check(ncclResult_t result, const char* call) const {
    if (result == ncclSuccess || result == ncclInProgress) return;
    const std::string detail = ncclGetLastError(comm_);
    fail(call, " reports: ", ncclGetErrorString(result), detail.empty() ? "" : " (" + printable(detail) + ')',
         ". NCCL_DEBUG=INFO shows more");
  }

  c10::Device device_;
  c10::cuda::CUDAStream stream_;
  at::cuda::CUDAEvent computed_;
  at::cuda::CUDAEvent exchanged_;
  std::atomic<ncclComm_t> comm_{};  // abort() may come while another thread is blocked in a call
  std::size_t rank_ = 0;
  std::size_t size_ = 1;
};

}  // namespace detail

DDPNODE_INLINE Backend nccl() {
  using namespace detail;
  return {[](const MpiCall& call, const TransportOptions& options) -> std::unique_ptr<Transport> {
    if (!options.device.is_cuda()) return nullptr;
    return std::make_unique<NcclTransport>(call, options,
                                           [](c10::Device device) { return std::make_unique<CudaNcclDevice>(device); });
  }};
}

}  // namespace ddpnode
