// The outbox and checkpoints, as ddpnode/_core.pyi declares them.
#pragma once

#include <ddpnode/detail/stage_out/outbox.hpp>

#include "checkpoints.hpp"

namespace ddpnode::detail {

inline void bind_outbox(nb::module_& module) {
  // Given the Outbox itself, nanobind would own it through shared_from_this(), which does not keep it open.
  struct Open {
    std::shared_ptr<Outbox> outbox;
  };
  const auto send = [](Open& open, const fs::path& local, const fs::path& destination, bool is_save) {
    open.outbox->send(local, destination, is_save);
  };
  const auto save = [](Open& open, const fs::path& local, const fs::path& destination,
                       const std::vector<fs::path>& needs) {
    return interruptibly(
        [&](const Interruption& call) { return open.outbox->save(local, destination, call.stop.get_token(), needs); });
  };
  const auto wait_for_path = [](Open& open, const fs::path& path, const fs::path& real, bool replaces) {
    if (!open.outbox->has_saves_for(path, real)) return;
    interruptibly(
        [&](const Interruption& call) { open.outbox->wait_for_path(path, real, replaces, call.stop.get_token()); });
  };
  const auto remove = [](Open& open, const fs::path& path) { open.outbox->remove(path); };
  const auto give_up = [](Open& open, const fs::path& destination) { open.outbox->give_up(destination); };
  const auto wait = [](Open& open) {
    interruptibly([&](const Interruption& call) { open.outbox->wait(call.stop.get_token()); });
  };
  nb::class_<Open>(module, "Outbox")
      .def("send", send, nb::call_guard<WithoutGil>())
      .def("save", save)
      .def("has_saves", [](Open& open) { return open.outbox->has_saves(); })
      .def("wait_for_path", wait_for_path)
      .def("remove", remove, nb::call_guard<WithoutGil>())
      .def("give_up", give_up, nb::call_guard<WithoutGil>())
      .def("wait", wait)
      .def("report", [](Open& open) { return message_to_python(open.outbox->report()); });
  module.def("open_outbox", [](int rank) {
    return make_for_this_process<Open>(SendQueue::open(std::make_shared<Outbox>(
        Records::log(), stall_timeout_or_default(std::nullopt), rank == 0 ? Sweep::always : Sweep::if_noted_or_small)));
  });
}

inline void bind_checkpoints(nb::module_& module) {
  using namespace nb::literals;
  bind_snapshot(module);
  bind_loaded(module);
  nb::class_<Checkpoints>(module, "Checkpoints")
      .def("resume", &Checkpoints::resume)
      .def("due", &Checkpoints::due)
      .def("snapshot", &Checkpoints::snapshot)
      .def("save", &Checkpoints::save, "step"_a, "score"_a.none(), "snapshot"_a.none(), "failure"_a.none())
      .def("save_files", &Checkpoints::save_files, "step"_a, "score"_a.none(), "folder"_a, "names"_a)
      .def("wait", &Checkpoints::wait, "includes_checks"_a)
      .def("find", &Checkpoints::find, "best"_a)
      .def("drain", &Checkpoints::drain)
      .def("close", &Checkpoints::close);

  module.def("open_checkpoints",
             [](std::shared_ptr<JobContext> job, const std::vector<fs::path>& directories, const nb::kwargs& options) {
               return make_for_this_process<Checkpoints>(std::move(job), directories, options);
             });
  module.def("leave_stop_signals_to", &StopSignals::leave_to);
}

}  // namespace ddpnode::detail
