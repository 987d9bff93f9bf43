// Staging in the background, as ddpnode/_core.pyi declares it.
#pragma once

#include <ddpnode/detail/stage_in/background.hpp>

#include "bind_staging.hpp"

namespace ddpnode::detail {

/// Call end() before it is destroyed, and keep the job until then: its thread needs the job and the GIL.
class Background {
 public:
  /// Collective.
  std::shared_ptr<const TreeReader<>> start(JobContext& job, const SourcePaths& sources, const StageOptions& options,
                                            nb::handle stop) {
    name_ = stage_call_name(sources, options);
    sources_ = sources;
    remove_ = options.remove_at_end;
    timeout_ = options.stall_timeout.value_or(job.stall_timeout);
    std::shared_ptr<const TreeReader<>> reader;
    const auto begin = [&](const Call& all) {
      all.agree("stage_in_background");
      const auto work = [this, &job, sources, number = ++job.background_calls](const LogSink&, const StageOptions& own,
                                                                               const EarlyReading& early) {
        Interruption interruption;
        const std::stop_callback forward(own.stop, [&] { interruption.stop.request_stop(); });
        std::optional<Staged> staged;
        run_call({job, name_, timeout_, interruption, number},
                 [&](const Call& call) { staged = stage_for_python(call, sources, own, early); });
        return std::move(*staged);
      };
      stage_.emplace(Records::log(), options, timeout_, work);
      reader = stage_->reader([&] { cancel_with(all); });
    };
    collectively(job, name_, timeout_, begin, stop);
    return reader;
  }

  /// Collective. The tree stays in use until end().
  std::shared_ptr<Tree> wait(JobContext& job, nb::handle stop) {
    const auto tree = make_for_this_process<Tree>();
    const auto work = [&](const Call& all) {
      all.agree("the wait for staging");
      tree->data = result_of(stage_.value().result([&] { cancel_with(all); }));
      stage_->repair(all, sources_);
    };
    collectively(job, "the wait for the " + name_, timeout_, work, stop);
    return tree;
  }

  void end() {
    interruptibly([&](const Interruption&) {
      if (!stage_) return;
      if (auto& staged = stage_->end()) release(*staged, remove_, Records::log(), timeout_);
    });
  }

 private:
  void cancel_with(const Call& waiting) {
    if (failure_of([&] { waiting.keep_in_touch(false); })) stage_->cancel();
  }

  std::string name_;
  SourcePaths sources_;
  bool remove_ = false;
  Seconds timeout_{0};
  std::optional<BackgroundStage<>> stage_;
};

struct Readable {
  std::shared_ptr<const TreeReader<>> reader;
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
    TreeAddress address = TreeAddress::decode(view_of(encoded));
    const WithoutGil released;  // it lists the source if the catalog and the manifest are both gone
    address.is_local = probe_scratch({address.tree.parent_path().parent_path()}).medium != Medium::network;
    new (readable) Readable{std::make_shared<const TreeReader<>>(address, Records::log())};
  };
  const auto address_of = [](const Readable& readable) { return bytes_to_python(readable.reader->address().encode()); };
  nb::class_<Readable>(module, "Reader")
      .def("__init__", reopen)
      .def_prop_ro("address", address_of)
      .def_prop_ro("files", [](const Readable& readable) { return files_of(readable.reader); })
      .def("read", read_for_python);

  const auto start = [](Background& background, JobContext& job, const SourcePaths& sources,
                        const StageOptions& options,
                        nb::handle stop) { return Readable{background.start(job, sources, options, stop)}; };
  nb::class_<Background>(module, "Background")
      .def("start", start, "job"_a, "sources"_a, "options"_a, "stop"_a.none())
      .def("wait", &Background::wait, "job"_a, "stop"_a.none())
      .def("end", &Background::end);
  module.def("new_background", [] { return make_for_this_process<Background>(); });
}

}  // namespace ddpnode::detail
