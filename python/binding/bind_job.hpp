// The job and what starts it, as ddpnode/_core.pyi declares them.
#pragma once

#include <ddpnode/detail/cluster/allocation.hpp>

#include "gloo_group.hpp"

namespace ddpnode::detail {

/// What the ranks need to find each other.
inline void bind_launch(nb::module_& module) {
  module.def("read_launcher", [] {
    const Environment env = current_environment();
    const LauncherFacts start = read_launcher(env);
    return nb::make_tuple(start.name, launcher_rank(env).value_or(0),
                          has_torchrun_rank(env) ? *lookup_rank(env, "WORLD_SIZE") : start.count);
  });
  module.def("master_address", [] {
    const Environment env = without_other_jobs(current_environment());
    return std::pair(lookup(env, "MASTER_ADDR"), lookup(env, "MASTER_PORT"));
  });
  module.def("first_host_of_step", [] {
    return slurm_hosts(current_environment(), "SLURM_STEP_NODELIST", "SLURM_STEP_TASKS_PER_NODE").front().name;
  });

  nb::class_<StallClock>(module, "StallClock")
      .def("__init__", [](StallClock* clock) { new (clock) StallClock(stall_timeout_or_default(std::nullopt)); })
      .def("observe", &StallClock::observe)
      .def("warning_is_due", &StallClock::warning_is_due)
      .def("expired", &StallClock::expired)
      .def_prop_ro("idle", [](const StallClock& clock) { return human_seconds(clock.idle().count()); })
      .def_prop_ro("timeout", &StallClock::timeout);
}

inline void bind_heartbeats(nb::module_& module) {
  nb::class_<Heartbeats>(module, "Heartbeats")
      .def(nb::init<int, int>())
      .def_prop_ro("interval", [](const Heartbeats& beats) { return beats.interval().count(); })
      .def_prop_ro("pause", [](const Heartbeats& beats) { return beats.pause().count(); })
      .def_prop_ro("has_rank_0_ended", [](const Heartbeats& beats) { return beats.has_rank_0_ended.load(); })
      .def("note_end_of_rank_0", [](Heartbeats& beats) { beats.has_rank_0_ended = true; })
      .def("beat", [](Heartbeats& beats, bool last) { return bytes_to_python(beats.beat(last)); })
      .def("answer",
           [](Heartbeats& beats, const std::vector<nb::bytes>& given) {
             std::vector<std::string_view> views(given.size());
             std::ranges::transform(given, views.begin(), view_of);
             const auto [answer, all_last] = beats.answer(views);
             return std::pair(bytes_to_python(answer), all_last);
           })
      .def("take", [](Heartbeats& beats, const nb::bytes& answer) { beats.take(view_of(answer)); });
}

inline void bind_job(nb::module_& module) {
  using namespace nb::literals;
  bind_launch(module);
  bind_heartbeats(module);

  const auto make = [](JobContext* job, int rank, const std::vector<std::pair<int, std::string>>& members,
                       std::string id, std::shared_ptr<Heartbeats> heartbeats, nb::object connections) {
    std::vector<Topology::Member> all;
    all.reserve(members.size());
    for (const auto& [node, host] : members) all.push_back({node, host});
    new (job) JobContext{{rank, all}, std::move(id), std::move(heartbeats), GlooConnections(std::move(connections))};
  };
  nb::class_<JobContext>(module, "Job")
      .def("__init__", make, "rank"_a, "members"_a, "id"_a, "heartbeats"_a, "connections"_a.none())
      .def("place",
           [](const JobContext& job) {
             const Topology& at = job.topology;
             return nb::make_tuple(at.rank(), at.size(), at.local_rank(), at.local_size(), at.node_rank(),
                                   at.node_count(), at.hostname());
           })
      .def("agree",
           [](JobContext& job, const std::string& name) {
             collectively(job, name, std::nullopt, [&](const Call& all) { all.agree(name); });
           })
      .def(
          "share",
          [](JobContext& job, const std::string& name, const nb::bytes& given,
             const std::optional<std::string>& failure, bool per_node) {
            return bytes_to_python(collectively(job, name, std::nullopt, [&, own = view_of(given)](const Call& all) {
              all.agree(concat("the end of ", name), failure);  // not to be taken for the start of another call
              return (per_node ? all.node() : all).broadcast(std::string(own));
            }));
          },
          "name"_a, "own"_a, "failure"_a.none(), "per_node"_a)
      .def(
          "gather",
          [](JobContext& job, const std::string& name, const nb::bytes& given,
             const std::optional<std::string>& failure, bool to_all) {
            const auto parts = collectively(job, name, std::nullopt, [&, own = view_of(given)](const Call& all) {
              all.agree(name, failure);
              return all.group().gather(std::string(own), to_all ? all_ranks : 0);
            });
            std::vector<nb::bytes> result(parts.size());
            std::ranges::transform(parts, result.begin(), bytes_to_python);
            return result;
          },
          "name"_a, "own"_a, "failure"_a.none(), "to_all"_a);
}

}  // namespace ddpnode::detail
