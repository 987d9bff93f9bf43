// Staging in the background, as ddpnode/_core.pyi declares it.
#pragma once

#include <ddpnode/detail/stage_in/background.hpp>

#include "bind_staging.hpp"

namespace ddpnode::detail {

struct Readable {
  std::shared_ptr<const TreeReader<>> reader;
};

/// Call end() before it is destroyed, and keep the job until then: its thread needs the job and the GIL.
class Background {
 public:
  /// Collective.
  Readable start(JobContext& job, const SourcePaths& sources, const StageOptions& options, nb::handle stop) {
    const auto begin = [&](const Call& all) {
      stage_.emplace(all, sources, options);
      stage_->start([&job, sources, name = all.name(), timeout = all.timeout(), number = ++job.background_calls](
                        const LogSink&, const StageOptions& own, ReaderHandoff* handoff) {
        Interruption interruption;
        const std::stop_callback forward(own.stop, [&] { interruption.stop.request_stop(); });
        return run_call({job, name, timeout, interruption, number},
                        [&](const Call& call) { return stage_for_python(call, sources, own, handoff); });
      });
      Readable readable{stage_->reader(all)};
      if (readable.reader->address().is_shard) job.shard_files = readable.reader->size();
      return readable;
    };
    return collectively(job, stage_call_name(sources, options), options.stall_timeout, begin, stop);
  }

  /// Collective. The tree stays in use until end().
  std::shared_ptr<Tree> wait(JobContext& job, nb::handle stop) {
    const auto tree = make_for_this_process<Tree>();
    const auto work = [&](const Call& all) { tree->data = result_of(stage_->wait(all)); };
    collectively(job, stage_.value().wait_name, stage_->timeout, work, stop);
    return tree;
  }

  void end() {
    if (stage_) interruptibly([&](const Interruption&) { stage_->end_and_release(); });
  }

 private:
  std::optional<BackgroundStage<>> stage_;
};

inline nb::bytes read_for_python(const Readable& readable, const nb::bytes& name) {
  const std::string_view wanted = view_of(name);
  std::optional<nb::python_error> raised;
  std::string content;
  try {
    const WithoutGil released;
    content = readable.reader->read(wanted, [&](const Activity&) {
      released.with_gil([&] {
        if (PyErr_CheckSignals() != 0) raised.emplace();
      });
      if (raised) fail("it was interrupted");
    });
  } catch (const Error&) {
    if (!raised) throw;
  }
  if (raised) throw std::move(*raised);
  return bytes_to_python(content);
}

inline void bind_background(nb::module_& module) {
  using namespace nb::literals;
  const auto reopen = [](Readable* readable, const nb::bytes& encoded) {
    auto address = WireReader(view_of(encoded)).get<TreeAddress>();
    const WithoutGil released;  // it lists the source if the catalog and the manifest are both gone
    address.is_local = probe_scratch({address.tree.parent_path().parent_path()}).medium != Medium::network;
    new (readable) Readable{std::make_shared<const TreeReader<>>(address, Records::log())};
  };
  const auto address_of = [](const Readable& readable) { return bytes_to_python(to_wire(readable.reader->address())); };
  nb::class_<Readable>(module, "Reader")
      .def("__init__", reopen)
      .def_prop_ro("address", address_of)
      .def_prop_ro("files", [](const Readable& readable) { return files_of(readable.reader); })
      .def("read", read_for_python);

  nb::class_<Background>(module, "Background")
      .def("start", &Background::start, "job"_a, "sources"_a, "options"_a, "stop"_a.none())
      .def("wait", &Background::wait, "job"_a, "stop"_a.none())
      .def("end", &Background::end);
  module.def("new_background", [] { return make_for_this_process<Background>(); });
}

}  // namespace ddpnode::detail
