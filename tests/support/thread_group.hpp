// A job whose ranks are threads of this process, so that the sanitizers see all of it.
#pragma once

#include <condition_variable>
#include <ddpnode/detail/group/call.hpp>
#include <map>
#include <thread>
#include <tuple>

namespace test {

/// What all ranks of a ThreadJob share, under one lock.
struct SharedStore {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::size_t> bytes_sent;  ///< by rank, in transfers
  /// Runs under the lock before each send, with the sender's total. It is the place to plant a fault.
  std::function<void(int rank, std::size_t sent)> on_send;
  std::atomic<std::int64_t> last_cancelled{0};
  std::optional<int> dead;  ///< once a rank is, every call of every rank throws

  /// What one group's members have given. They name a group by the splits that led to it.
  struct GroupState {
    std::map<std::size_t, std::map<int, std::string>> rounds;  ///< by collective call, then by member
    struct Channel {
      std::vector<std::string> messages;
      std::size_t receives = 0;
    };
    std::map<std::tuple<int, int, int>, Channel> channels;  ///< by sender, receiver and tag
  };
  std::map<std::string, GroupState> groups;
};

class ThreadGroup final : public ddpnode::detail::Group {
 public:
  using Transfer = ddpnode::detail::Transfer;
  using Payload = ddpnode::detail::Payload;

  ThreadGroup(SharedStore& store, std::string name, int job_rank, int rank, int size)
      : store_(store), name_(std::move(name)), job_rank_(job_rank), rank_(rank), size_(size) {}

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  std::vector<std::string> gather(std::string bytes, int root) override {
    std::unique_lock lock(store_.mutex);
    require_all_alive();
    auto& given = store_.groups[name_].rounds[round_++];
    given[rank_] = std::move(bytes);
    store_.changed.notify_all();
    const bool ended = store_.changed.wait_for(lock, std::chrono::minutes(2),
                                               [&] { return std::ssize(given) == size_ || store_.dead; });
    require_all_alive();
    if (!ended) ddpnode::detail::fail("only ", given.size(), " of ", size_, " members came to a collective call");
    std::vector<std::string> parts;
    if (root != ddpnode::detail::all_ranks && root != rank_) return parts;
    for (const auto& [member, part] : given) parts.push_back(part);
    return parts;
  }

  std::string broadcast(std::string bytes, int root) override { return all_gather(std::move(bytes)).at(root); }

  Numbers minimum(const Numbers& own) override {
    Numbers lowest = own;
    for (std::size_t at = 0; at < own.size(); ++at) {
      for (const std::string& theirs : all_gather(std::to_string(own[at]))) {
        lowest[at] = std::min<std::int64_t>(lowest[at], std::stoll(theirs));
      }
    }
    return lowest;
  }

  std::shared_ptr<Group> split(int colour) override {
    const std::string own = std::to_string(colour);
    const std::vector<std::string> colours = all_gather(own);
    if (colour < 0) return nullptr;
    return std::make_shared<ThreadGroup>(store_, ddpnode::detail::concat(name_, '/', round_, ':', own), job_rank_,
                                         std::count(colours.begin(), colours.begin() + rank_, own),
                                         std::ranges::count(colours, own));
  }

  std::unique_ptr<Transfer> send(int to, int tag, Payload payload, bool await_receiver) override {
    const std::scoped_lock lock(store_.mutex);
    const std::size_t sent = store_.bytes_sent[job_rank_] += payload.bytes.size();
    if (store_.on_send) store_.on_send(job_rank_, sent);
    store_.changed.notify_all();
    require_all_alive();
    auto& channel = store_.groups[name_].channels[{rank_, to, tag}];
    channel.messages.emplace_back(payload.bytes.data(), payload.bytes.size());
    return polled([&channel, await_receiver, number = channel.messages.size(), size = payload.bytes.size()] {
      return !await_receiver || channel.receives >= number ? std::optional(size) : std::nullopt;
    });
  }

  std::unique_ptr<Transfer> receive(int from, int tag, Payload payload) override {
    const std::scoped_lock lock(store_.mutex);
    auto& channel = store_.groups[name_].channels[{from, rank_, tag}];
    return polled([&channel, payload, index = channel.receives++]() -> std::optional<std::size_t> {
      if (index >= channel.messages.size()) return std::nullopt;
      const std::string& message = channel.messages[index];
      if (message.size() > payload.bytes.size()) ddpnode::detail::fail("a message is longer than its receive");
      return message.copy(payload.bytes.data(), message.size());
    });
  }

  void keep_in_touch(bool) override {}

  void check_peers() override {
    const std::scoped_lock lock(store_.mutex);
    require_all_alive();
  }

  void announce_cancelled(std::int64_t call) override { store_.last_cancelled = call; }
  [[nodiscard]] std::int64_t last_cancelled() const override { return store_.last_cancelled; }

 private:
  using Look = std::function<std::optional<std::size_t>()>;

  /// Calls `look` under the lock, until it has given a size once.
  struct Polled final : Transfer {
    Polled(std::mutex& lock, Look given) : mutex(lock), look(std::move(given)) {}
    std::optional<std::size_t> poll() override {
      const std::scoped_lock lock(mutex);
      if (!size) size = look();
      return size;
    }

    std::mutex& mutex;
    Look look;
    std::optional<std::size_t> size;
  };

  std::unique_ptr<Transfer> polled(Look look) { return std::make_unique<Polled>(store_.mutex, std::move(look)); }
  std::vector<std::string> all_gather(std::string bytes) {
    return gather(std::move(bytes), ddpnode::detail::all_ranks);
  }

  void require_all_alive() const {
    if (store_.dead) ddpnode::detail::fail("rank ", *store_.dead, " has died");
  }

  SharedStore& store_;
  std::string name_;
  int job_rank_;
  int rank_;
  int size_;
  std::size_t round_ = 0;
};

class ThreadJob {
 public:
  /// `nodes` has the node of each rank. Hosts are called host0, host1 and so on.
  explicit ThreadJob(const std::vector<int>& nodes) {
    for (const int node : nodes) members_.push_back({node, "host" + std::to_string(node)});
    store.bytes_sent.resize(nodes.size());
  }

  /// Runs `work(groups)` on every rank. Gives the text of what each threw, or "" for one that did not.
  std::vector<std::string> run(const std::function<void(const ddpnode::detail::JobGroups&)>& work) {
    const std::string id = ddpnode::detail::random_token();
    const int size = static_cast<int>(members_.size());
    std::vector<std::string> failures(members_.size());
    std::vector<std::jthread> threads;
    threads.reserve(members_.size());
    for (int rank = 0; rank < size; ++rank) {
      threads.emplace_back([&, rank] {
        const auto as_rank = [&] {
          const ddpnode::Topology topology(rank, members_);
          const auto all = std::make_shared<ThreadGroup>(store, id, rank, rank, size);
          work({&topology, id, all, all->split(topology.node_rank()), all->split(topology.is_node_master() ? 0 : -1)});
        };
        failures[rank] = ddpnode::detail::failure_of(as_rank).value_or("");
      });
    }
    threads.clear();
    return failures;
  }

  SharedStore store;

 private:
  std::vector<ddpnode::Topology::Member> members_;
};

}  // namespace test
