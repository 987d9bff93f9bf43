// The back end for GPUs. Link ddpnode::nccl.
#pragma once

#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <ddpnode/ddp.hpp>
#include <ddpnode/tensor/nccl_transport.hpp>

static_assert(NCCL_VERSION_CODE >= NCCL_VERSION(2, 14, 0), "ddpnode needs the non-blocking calls of NCCL 2.14");

namespace ddpnode {
namespace detail {

inline ncclDataType_t nccl_type(at::ScalarType type) {
  switch (type) {
    case at::kFloat:
      return ncclFloat32;
    case at::kDouble:
      return ncclFloat64;
    case at::kHalf:
      return ncclFloat16;
    case at::kBFloat16:
      return ncclBfloat16;
    default:
      fail("NCCL cannot sum gradients of type ", c10::toString(type));
  }
}

class CudaNcclLink final : public NcclLink {
 public:
  explicit CudaNcclLink(c10::Device device) : device_(device), stream_(open_stream(device)) {}
  ~CudaNcclLink() override { abort(); }

  std::string gpu_identity() override {
    cudaDeviceProp properties{};
    C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device_.index()));
    std::string digits;
    for (const char byte : properties.uuid.bytes) digits += hex(static_cast<unsigned char>(byte)).substr(14);
    return digits;
  }

  std::string make_id() override {
    ncclUniqueId id{};
    check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    return encode_id(id);
  }

  void join(const std::string& id, int rank, int size) override {
    make_current(device_);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    check(ncclCommInitRankConfig(&comm_, size, WireReader(id).get<ncclUniqueId>(), rank, &config),
          "ncclCommInitRankConfig");
  }

  void all_reduce(const at::Tensor& tensor) override {
    make_current(device_);
    check(ncclAllReduce(tensor.data_ptr(), tensor.data_ptr(), static_cast<std::size_t>(tensor.numel()),
                        nccl_type(tensor.scalar_type()), ncclSum, comm_, stream_),
          "ncclAllReduce");
  }

  void broadcast(const at::Tensor& tensor) override {
    make_current(device_);
    check(ncclBroadcast(tensor.data_ptr(), tensor.data_ptr(), tensor.nbytes(), ncclUint8, 0, comm_, stream_),
          "ncclBroadcast");
  }

  void finalize() override { check(ncclCommFinalize(comm_), "ncclCommFinalize"); }

  bool in_progress() override {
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

  void copy(const at::Tensor& to, const at::Tensor& from) override {
    const c10::cuda::CUDAStreamGuard on_stream(stream_);
    to.copy_(from);
  }

  bool stream_is_idle() override { return stream_.query(); }

  void destroy() noexcept override {
    if (comm_ != nullptr) ncclCommDestroy(std::exchange(comm_, nullptr));
  }

  void abort() noexcept override {
    if (comm_ != nullptr) ncclCommAbort(std::exchange(comm_, nullptr));
  }

 private:
  static c10::cuda::CUDAStream open_stream(c10::Device device) {
    make_current(device);
    return c10::cuda::getStreamFromPool(/*isHighPriority=*/true, device.index());
  }

  static std::string encode_id(const ncclUniqueId& id) { return {id.internal, sizeof id.internal}; }

  void check(ncclResult_t result, const char* call) const {
    if (result == ncclSuccess || result == ncclInProgress) return;
    const std::string detail = ncclGetLastError(comm_);
    fail(call, " reports: ", ncclGetErrorString(result), detail.empty() ? "" : " (" + printable(detail) + ')',
         ". NCCL_DEBUG=INFO shows more");
  }

  c10::Device device_;
  c10::cuda::CUDAStream stream_;
  at::cuda::CUDAEvent computed_;
  ncclComm_t comm_ = nullptr;
};

}  // namespace detail

/// For DdpOptions::backend: gradients and buffers on a GPU go through NCCL. A model on the CPU is not affected.
/// DistributedDataParallel's constructor then throws CollectiveError if two ranks have the same GPU.
inline Backend nccl() {
  using namespace detail;
  return {[](const Call& call, const TransportRequest& request) -> std::unique_ptr<Transport> {
    if (!request.device.is_cuda()) return nullptr;
    return std::make_unique<NcclTransport>(call, request,
                                           [](c10::Device device) { return std::make_unique<CudaNcclLink>(device); });
  }};
}

}  // namespace ddpnode
