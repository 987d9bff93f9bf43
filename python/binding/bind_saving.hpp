// The outbox and checkpoints, as ddpnode/_core.pyi declares them.
#pragma once

#include <ddpnode/detail/stage_out/outbox.hpp>

#include "arguments.hpp"
#include "checkpoints.hpp"

namespace ddpnode::detail {

inline void bind_outbox(nb::module_& module) {
  nb::class_<Outbox>(module, "Outbox")
      .def("send", &Outbox::send, nb::call_guard<WithoutGil>())
      .def("save",
           [](Outbox& outbox, const fs::path& local, const fs::path& destination) {
             interruptibly([&](const Interruption& call) { outbox.save(local, destination, call.stop.get_token()); });
           })
      .def("has_saves", &Outbox::has_saves)
      .def("wait_for_path",
           [](Outbox& outbox, const fs::path& path, const fs::path& real, bool replaces) {
             if (!outbox.has_saves_for(path, real)) return;
             interruptibly(
                 [&](const Interruption& call) { outbox.wait_for_path(path, real, replaces, call.stop.get_token()); });
           })
      .def("remove", &Outbox::remove, nb::call_guard<WithoutGil>())
      .def("is_sending", &Outbox::is_sending)
      .def("wait",
           [](Outbox& outbox) {
             interruptibly([&](const Interruption& interruption) { outbox.wait(interruption.stop.get_token()); });
           })
      .def("report", [](Outbox& outbox) { return message_to_python(outbox.report()); });
  module.def("open_outbox", [](int rank) {
    return make_for_this_process<Outbox>(Records::log(), stall_timeout_or_default(std::nullopt),
                                         rank == 0 ? Sweep::always : Sweep::if_noted_or_small);
  });
}

/// The options are checked before the collective call, in which a wrong one would become a CollectiveError.
inline std::shared_ptr<Checkpoints> open_checkpoints(std::shared_ptr<JobContext> job,
                                                     const std::vector<fs::path>& directories,
                                                     const nb::kwargs& given) {
  const Retention retention{argument<int>("keep", given["keep"]),
                            argument<bool>("higher_is_better", given["higher_is_better"])};
  const auto every_steps = argument<std::int64_t>("every_steps", given["every_steps"]);
  const auto every = argument<std::optional<Seconds>>("every", given["every"]);
  const auto timeout = argument<std::optional<Seconds>>("stall_timeout", given["stall_timeout"]);
  check_store_arguments(directories, retention);
  const SaveSchedule checked(every_steps, every, false);
  return make_for_this_process<Checkpoints>(std::move(job), directories, retention, every_steps, every, timeout,
                                            argument<bool>("preemption", given["preemption"]));
}

inline void bind_checkpoints(nb::module_& module) {
  using namespace nb::literals;
  const auto resume = [](Checkpoints& checkpoints) -> nb::object {
    const auto found = checkpoints.resume();
    if (!found) return nb::none();
    return nb::make_tuple(found->step, fs::path(found->folder) / Checkpoints::file_name, bytes_to_python(found->state));
  };
  const auto save = [](Checkpoints& checkpoints, std::int64_t step, std::optional<double> score, const nb::bytes& state,
                       const std::optional<std::string>& failure) {
    return checkpoints.save(step, score, view_of(state), failure);
  };
  nb::class_<Checkpoints>(module, "Checkpoints")
      .def("resume", resume)
      .def("due", &Checkpoints::due)
      .def("save", save, "step"_a, "score"_a.none(), "state"_a, "failure"_a.none())
      .def("wait", &Checkpoints::wait)
      .def("find", &Checkpoints::find, "best"_a)
      .def("drain", &Checkpoints::drain)
      .def("close", &Checkpoints::close);

  module.def("open_checkpoints", open_checkpoints);
}

inline void bind_saving(nb::module_& module) {
  bind_outbox(module);
  bind_checkpoints(module);
  module.def("leave_stop_signals_to", &StopSignals::leave_to);
}

}  // namespace ddpnode::detail
