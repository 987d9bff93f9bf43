// Moving and reducing contiguous host tensors of any size. All of these are collective; agree first.
#pragma once

#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/transport/tensors.hpp>
#include <ddpnode/detail/transport/two_level_reduction.hpp>
#include <memory>
#include <vector>

namespace ddpnode::detail {

/// From the root to its node, from there to the other node masters, and from each to its node.
inline void broadcast_host(const MpiCall& call, const at::Tensor& host, int root) {
  Context& context = call.context();
  const Place& source = context.topology.place(root);
  const bool beside_root = source.node_rank == context.topology.node_rank();
  const auto owner = std::make_shared<at::Tensor>(host);
  for (std::span<char> rest = bytes_of(host); !rest.empty(); context.monitor.advance()) {
    const std::span<char> piece = rest.first(std::min(rest.size(), mpi_piece_bytes));
    rest = rest.subspan(piece.size());
    if (beside_root && !source.is_node_master()) broadcast_piece(call, context.node, piece, owner, source.local_rank);
    broadcast_piece(call, context.masters, piece, owner, source.node_rank);
    if (!beside_root || source.is_node_master()) broadcast_piece(call, context.node, piece, owner, 0);
  }
}

/// Gives tensors the root's values, with the small ones packed into few messages. `send(memory)` broadcasts one
/// contiguous tensor on `device`. Version counters are left alone, so graphs that saved the tensors stay usable.
template <class Send>
void broadcast_packed(const std::vector<at::Tensor>& tensors, c10::Device device, bool is_root, Send send) {
  constexpr std::size_t pack_bytes = 1U << 20U;
  for (std::size_t first = 0, end = 0; first < tensors.size(); first = end) {
    const at::Tensor& head = tensors[first];
    std::vector<std::size_t> offsets{0};
    do {
      offsets.push_back(offsets.back() + round_up(tensors[end++].nbytes(), 16));
    } while (end < tensors.size() && offsets.back() + tensors[end].nbytes() <= pack_bytes);

    if (end == first + 1 && head.device() == device && head.is_contiguous() && !head.is_conj() && !head.is_neg()) {
      send(head);
      continue;
    }
    const std::size_t bytes = offsets[end - first - 1] + tensors[end - 1].nbytes();
    const at::Tensor pack = torch::zeros({static_cast<std::int64_t>(bytes)}, torch::dtype(torch::kByte).device(device));
    std::vector<at::Tensor> apart;
    std::vector<at::Tensor> packed;
    for (std::size_t index = first; index < end; ++index) {
      apart.push_back(tensors[index].variable_data());
      packed.push_back(alias_of(pack, offsets[index - first], apart.back().scalar_type(), apart.back().sizes()));
    }
    if (is_root) copy_each(packed, apart);
    send(pack);
    if (!is_root) copy_each(apart, packed);
  }
}

inline void broadcast_tensors(const MpiCall& call, const std::vector<at::Tensor>& tensors, int root) {
  if (call.size() == 1) return;
  broadcast_packed(tensors, c10::kCPU, call.rank() == root,
                   [&](const at::Tensor& host) { broadcast_host(call, host, root); });
}

/// Fills `parts`, which only receiving ranks have, with every rank's `host`. `sizes` are their lengths in bytes.
inline void gather_host(const MpiCall& call, const at::Tensor& host, const std::vector<std::size_t>& sizes,
                        const std::vector<at::Tensor>& parts, int root) {
  struct Buffers {
    at::Tensor own;
    std::vector<char> joined{};
    std::vector<int> counts{}, offsets{};
  };
  const auto buffers = std::make_shared<Buffers>(Buffers{host});
  auto& [own, joined, counts, offsets] = *buffers;
  const Comm& world = call.context().world;
  const std::size_t piece = std::max<std::size_t>(mpi_piece_bytes / sizes.size(), 4096);
  for (std::size_t done = 0; done < std::ranges::max(sizes); done += piece) {
    counts.clear();
    offsets.assign(1, 0);
    for (const std::size_t size : sizes) {
      counts.push_back(static_cast<int>(std::min(piece, size - std::min(size, done))));
      offsets.push_back(offsets.back() + counts.back());
    }
    if (!parts.empty()) joined.resize(static_cast<std::size_t>(offsets.back()));
    const char* const data = bytes_of(own).data() + std::min(done, own.nbytes());
    const int count = counts[static_cast<std::size_t>(world.rank())];
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(root == all_ranks ? MPI_Iallgatherv(data, count, MPI_BYTE, joined.data(), counts.data(), offsets.data(),
                                                  MPI_BYTE, world.get(), &request)
                                : MPI_Igatherv(data, count, MPI_BYTE, joined.data(), counts.data(), offsets.data(),
                                               MPI_BYTE, root, world.get(), &request),
              "gathering with MPI");
    call.wait(request, buffers, Pace::eager);
    for (std::size_t rank = 0; rank < parts.size(); ++rank) {
      if (counts[rank] > 0) std::copy_n(joined.data() + offsets[rank], counts[rank], &bytes_of(parts[rank])[done]);
    }
    call.context().monitor.advance();
  }
}

/// The type in which all_reduce works on `type`. Short floats are widened, so that they are rounded only once.
inline at::ScalarType working_type(at::ScalarType type) {
  if (type == at::kDouble || type == at::kByte || is_uint64(type)) return type;
  if (c10::isFloatingType(type)) return at::kFloat;
  if (type == at::kBool) return at::kByte;
  return type == at::kInt || c10::elementSize(type) < 4 ? at::kInt : at::kLong;
}

/// Combines `host` over all ranks and divides by `divisor`, a part at a time through an arena that the job keeps.
inline void reduce_host(const MpiCall& call, const at::Tensor& host, Combination how, int divisor) {
  if (call.size() == 1 || host.numel() == 0) return;
  constexpr std::size_t arena_bytes = 4U << 20U;
  auto& kept = call.context().all_reduce_arena;
  if (!kept) kept = make_reduction(call, arena_bytes);
  TwoLevelReduction& reduction = *kept;

  const at::Tensor flat = (host.is_complex() ? torch::view_as_real(host) : host).view(-1);
  if (flat.scalar_type() == at::kBool && how == Combination::sum) how = Combination::max;
  const at::ScalarType type = working_type(flat.scalar_type());
  for (const at::Tensor& part : flat.split(static_cast<std::int64_t>(arena_bytes / c10::elementSize(type)))) {
    const at::Tensor shared = alias_of(reduction.arena(), 0, type, part.sizes()).copy_(part);
    reduction.post(shared, Collective::all_reduce, how);
    reduction.finish(call);
    part.copy_(divisor == 1 ? shared : shared.div_(divisor));
  }
}

}  // namespace ddpnode::detail
