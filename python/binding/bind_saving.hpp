// The outbox and checkpoints, as ddpnode/_core.pyi declares them.
#pragma once

#include <ddpnode/detail/stage_out/outbox.hpp>

#include "checkpoints.hpp"

namespace ddpnode::detail {

inline void bind_outbox(nb::module_& module) {
  const auto send = [](Outbox& outbox, const fs::path& local, const fs::path& destination, bool is_save) {
    outbox->send(local, destination, is_save);
  };
  const auto save = [](Outbox& outbox, const fs::path& local, const fs::path& destination) {
    interruptibly([&](const Interruption& call) { outbox->save(local, destination, call.stop.get_token()); });
  };
  const auto wait_for_path = [](Outbox& outbox, const fs::path& path, const fs::path& real, bool replaces) {
    if (!outbox->has_saves_for(path, real)) return;
    interruptibly(
        [&](const Interruption& call) { outbox->wait_for_path(path, real, replaces, call.stop.get_token()); });
  };
  const auto remove = [](Outbox& outbox, const fs::path& path) { outbox->remove(path); };
  const auto wait = [](Outbox& outbox) {
    interruptibly([&](const Interruption& call) { outbox->wait(call.stop.get_token()); });
  };
  nb::class_<Outbox>(module, "Outbox")
      .def("send", send, nb::call_guard<WithoutGil>())
      .def("save", save)
      .def("has_saves", [](Outbox& outbox) { return outbox->has_saves(); })
      .def("wait_for_path", wait_for_path)
      .def("remove", remove, nb::call_guard<WithoutGil>())
      .def("is_sending", [](Outbox& outbox, const fs::path& destination) { return outbox->is_sending(destination); })
      .def("wait", wait)
      .def("report", [](Outbox& outbox) { return message_to_python(outbox->report()); });
  module.def("open_outbox", [](int rank) {
    return make_for_this_process<Outbox>(Records::log(), stall_timeout_or_default(std::nullopt),
                                         rank == 0 ? Sweep::always : Sweep::if_noted_or_small);
  });
}

inline void bind_checkpoints(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Checkpoints>(module, "Checkpoints")
      .def("resume", &Checkpoints::resume)
      .def("due", &Checkpoints::due)
      .def("save", &Checkpoints::save, "step"_a, "score"_a.none(), "state"_a, "failure"_a.none())
      .def("wait", &Checkpoints::wait)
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
