// The Group of a Python job. All that it asks of Gloo is to send and to receive, so a split costs no connections.
// Collective calls go up and down a binomial tree.
#pragma once

#include <ddpnode/detail/group/call.hpp>

#include "gloo_wait.hpp"

namespace ddpnode::detail {

class GlooGroup final : public Group {
 public:
  /// `members` are ranks of the job, this one among them. `wait` must outlive the group.
  GlooGroup(const GlooWait& wait, std::vector<int> members)
      : wait_(wait),
        members_(std::move(members)),
        rank_(static_cast<int>(std::ranges::find(members_, wait.job.topology.rank()) - members_.begin())) {}

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return static_cast<int>(members_.size()); }

  Numbers minimum(const Numbers& own) override {
    Numbers lowest = own;
    for (const std::string& bytes : collect(children(0))) {
      std::ranges::transform(lowest, WireReader(bytes).get<Numbers>(), lowest.begin(), std::ranges::min);
    }
    std::string bytes = to_wire(lowest);
    hand_to(parents(0), bytes);
    return WireReader(broadcast(std::move(bytes), 0)).get<Numbers>();
  }

  std::string broadcast(std::string bytes, int root) override {
    if (rank_ != root) bytes = std::move(collect(parents(root)).front());
    hand_to(children(root), bytes);
    return bytes;
  }

  std::vector<std::string> gather(std::string own, int root) override {
    const int top = std::max(root, 0);
    std::string bytes;
    put(bytes, std::exchange(own, {}));
    for (const std::string& subtree : collect(children(top))) bytes += subtree;
    hand_to(parents(top), bytes);
    if (root != all_ranks && root != rank_) return {};
    if (root == all_ranks) bytes = broadcast(std::move(bytes), top);
    std::vector<std::string> parts(members_.size());
    WireReader wire(bytes);
    for (int place = 0; place < size(); ++place) parts[static_cast<std::size_t>(member_at(place, top))] = wire.text();
    return parts;
  }

  std::shared_ptr<Group> split(int colour) override {
    const std::vector<std::string> colours = gather(concat(colour), all_ranks);
    std::vector<int> part;
    for (std::size_t member = 0; member < members_.size(); ++member) {
      if (colours[member] == concat(colour)) part.push_back(members_[member]);
    }
    return colour < 0 ? nullptr : std::make_shared<GlooGroup>(wait_, std::move(part));
  }

  std::unique_ptr<Transfer> send(int to, int tag, Payload payload, bool) override {
    return std::make_unique<Polled>(wait_, start(true, to, tag, std::move(payload)));
  }
  std::unique_ptr<Transfer> receive(int from, int tag, Payload payload) override {
    return std::make_unique<Polled>(wait_, start(false, from, tag, std::move(payload)));
  }
  /// Each message costs a thread and some calls of Python.
  [[nodiscard]] std::size_t piece_bytes() const override { return 1U << 20U; }

  void keep_in_touch(bool progressed) override {
    if (progressed) wait_.job.heartbeats->advance(wait_.background > 0);
  }
  void check_peers() override {
    if (!peers_) peers_.emplace(wait_);
    peers_->check();
  }

  void announce_cancelled(std::int64_t call) override { wait_.job.heartbeats->announce_cancelled(call); }
  [[nodiscard]] std::int64_t last_cancelled() const override { return wait_.job.heartbeats->digest().cancelled; }

 private:
  using Messages = std::vector<std::shared_ptr<Message>>;

  /// Two ranks make their collective calls in the same order, in whichever groups, so one tag serves them all.
  static constexpr int collective_tag = 32768;
  /// Bytes travel after their number. The first message has room for most that there are, and the rest follows in
  /// pieces, each of which counts as progress.
  static constexpr std::size_t first_bytes = 4096;
  static constexpr std::size_t later_bytes = 4U << 20U;

  struct Polled final : Transfer {
    Polled(const GlooWait& owner, std::shared_ptr<Message> started) : wait(owner), message(std::move(started)) {}
    std::optional<std::size_t> poll() override {
      return wait.has_ended(*message) ? std::optional(message->length) : std::nullopt;
    }

    const GlooWait& wait;
    std::shared_ptr<Message> message;
  };

  // A member's place in the tree counts from the root. Its subtree has the places that follow, up to its lowest bit.

  [[nodiscard]] int own_place(int root) const { return (rank_ - root + size()) % size(); }
  [[nodiscard]] int member_at(int place, int root) const { return (place + root) % size(); }

  /// One, or none for the root.
  [[nodiscard]] std::vector<int> parents(int root) const {
    const int place = own_place(root);
    return place == 0 ? std::vector<int>() : std::vector{member_at(place & (place - 1), root)};
  }

  [[nodiscard]] std::vector<int> children(int root) const {
    std::vector<int> members;
    const int place = own_place(root);
    for (int bit = 1; (place & bit) == 0 && place + bit < size(); bit *= 2) {
      members.push_back(member_at(place + bit, root));
    }
    return members;
  }

  std::shared_ptr<Message> start(bool sends, int member, int tag, Payload payload) {
    return wait_.job.connections.start(sends, members_[static_cast<std::size_t>(member)],
                                       tag + 65536 * wait_.background, std::move(payload));
  }

  /// `bytes` are as before on return. Meanwhile they belong to the messages, which may be abandoned.
  void hand_to(const std::vector<int>& members, std::string& bytes) {
    const auto first = std::make_shared<std::string>();
    put(*first, std::uint64_t{bytes.size()});
    first->append(bytes, 0, first_bytes);
    Messages messages;
    for (const int member : members) messages.push_back(start(true, member, collective_tag, {*first, first}));
    wait_.wait_for(messages);
    const auto whole = std::make_shared<std::string>(std::move(bytes));
    for (const int member : members) move_rest(true, member, whole);
    bytes = std::move(*whole);
  }

  std::vector<std::string> collect(const std::vector<int>& members) {
    Messages messages;
    for (const int member : members) {
      const auto first = std::make_shared<std::string>(sizeof(std::uint64_t) + first_bytes, '\0');
      messages.push_back(start(false, member, collective_tag, {*first, first}));
    }
    wait_.wait_for(messages);
    std::vector<std::string> all;
    for (std::size_t i = 0; i < members.size(); ++i) {
      const std::string_view first(messages[i]->payload.bytes.data(), messages[i]->length);
      const auto whole = std::make_shared<std::string>(first.substr(sizeof(std::uint64_t)));
      whole->resize(WireReader(first).get<std::uint64_t>());
      move_rest(false, members[i], whole);
      all.push_back(std::move(*whole));
    }
    return all;
  }

  void move_rest(bool sends, int member, const std::shared_ptr<std::string>& whole) {
    for (std::size_t done = first_bytes; done < whole->size(); done += later_bytes) {
      const std::span piece = std::span(*whole).subspan(done, std::min(later_bytes, whole->size() - done));
      wait_.wait_for({start(sends, member, collective_tag, {piece, whole})});
      keep_in_touch(true);
    }
  }

  const GlooWait& wait_;
  std::vector<int> members_;
  int rank_;
  std::optional<GlooWait::Watch> peers_;
};

/// The Call of all ranks of the job. Its groups refer to `wait`, which must outlive it.
inline Call call_of(const GlooWait& wait) {
  const Topology& topology = wait.job.topology;
  std::vector<int> all;
  std::vector<int> masters;
  for (const Place& place : topology.places()) {
    all.push_back(place.rank);
    if (place.is_node_master()) masters.push_back(place.rank);
  }
  const auto group = [&](const std::vector<int>& members) { return std::make_shared<GlooGroup>(wait, members); };
  return {Records::log(),
          wait.timeout,
          wait.name,
          wait.interruption.stop.get_token(),
          {&topology, wait.job.id, group(all), group(topology.ranks_on(topology.node_rank())),
           topology.is_node_master() ? group(masters) : nullptr}};
}

/// After an error that the ranks have not agreed on they are out of step, so all their later calls throw.
template <class Work>
auto run_call(const GlooWait& wait, const Work& work) {
  Heartbeats& heartbeats = *wait.job.heartbeats;
  try {
    if (const auto reason = heartbeats.breakage()) fail(wait.name, " cannot run: ", *reason);
    return work(call_of(wait));
  } catch (const CollectiveError&) {
    throw;
  } catch (const std::exception& error) {
    if (wait.job.topology.size() == 1) throw;
    heartbeats.break_off(error.what());
    wait.job.connections.close();
    throw;
  }
}

/// Returns `work(const Call&)`, as a collective call of `job`, interruptibly().
template <class Work>
auto collectively(JobContext& job, const std::string& name, std::optional<Seconds> timeout, const Work& work,
                  nb::handle event = nb::none()) {
  const auto run = [&](const Interruption& interruption) {
    job.heartbeats->set_call(name);
    const std::shared_ptr<void> leave(nullptr, [&](void*) { job.heartbeats->set_call(""); });
    return run_call({job, name, timeout ? stall_timeout_or_default(timeout) : job.stall_timeout, interruption}, work);
  };
  return interruptibly(run, event);
}

}  // namespace ddpnode::detail
