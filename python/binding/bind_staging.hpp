// Staging, stage-out and pack, as ddpnode/_core.pyi declares them.
#pragma once

#include <ddpnode/index.hpp>
#include <ddpnode/pack.hpp>
#include <ddpnode/stage_alone.hpp>
#include <ddpnode/stage_out.hpp>

#include "gloo_group.hpp"

namespace ddpnode::detail {

/// Python's ranks do not meet when they end. So each marks the tree as in use, and with `remove`, the last one to let
/// go of the result removes it.
inline Staged stage_for_python(const Call& all, const SourcePaths& sources, const StageOptions& options,
                               ReaderHandoff* handoff = nullptr) {
  Staged staged = stage_together(all, sources, options, handoff);
  const Call last_step = all.uncancellable();
  last_step.together([&] {
    if (staged.is_writer || !staged.cache.is_local()) return;
    staged.holds.push_back(last_step.run_io([cache = staged.cache, name = staged.name](Activity& activity) {
      return activity.step("lock", cache.root().native(), [&] { return cache.use(name); });
    }));
    staged.is_writer = true;
  });
  return staged;
}

inline StagedData held_result(const Staged& staged, bool remove, Seconds timeout) {
  return result_of(staged, released_with_last_copy(staged, remove, Records::log(), timeout));
}

inline void bind_stage_options(nb::module_& module) {
  nb::enum_<Unpack>(module, "Unpack")
      .value("auto", Unpack::automatic)
      .value("never", Unpack::never)
      .value("nested", Unpack::nested);
  nb::enum_<Overflow>(module, "Overflow").value("fail", Overflow::fail).value("link", Overflow::link);

  nb::class_<StageLimits>(module, "StageLimits")
      .def(nb::init<>())
      .def_rw("path_bytes", &StageLimits::path_bytes)
      .def_rw("depth", &StageLimits::depth)
      .def_rw("header_bytes", &StageLimits::header_bytes)
      .def_rw("entries", &StageLimits::entries)
      .def_rw("bytes", &StageLimits::bytes);

  nb::class_<StageOptions>(module, "StageOptions")
      .def(nb::init<>())
      .def_rw("scratch", &StageOptions::scratch)
      .def_rw("unpack", &StageOptions::unpack)
      .def_rw("shard", &StageOptions::shard)
      .def_rw("link", &StageOptions::link)
      .def_rw("verify", &StageOptions::verify)
      .def_rw("allow_unterminated", &StageOptions::allow_unterminated)
      .def_rw("remove_at_end", &StageOptions::remove_at_end)
      .def_rw("cache_limit", &StageOptions::cache_limit)
      .def_rw("stall_timeout", &StageOptions::stall_timeout)
      .def_rw("limits", &StageOptions::limits)
      .def_rw("threads", &StageOptions::threads)
      .def_rw("chunk_bytes", &StageOptions::chunk_bytes)
      .def_rw("overflow", &StageOptions::overflow)
      .def_rw("from_file", &StageOptions::from_file);
  // Names need not be UTF-8, so they come as bytes.
  const auto texts = [](const std::vector<nb::bytes>& all) {
    Words words;
    for (const nb::bytes& one : all) words.emplace_back(view_of(one));
    return words;
  };
  using Texts = const std::vector<nb::bytes>&;
  module.def("choose",
             [texts](StageOptions& options, Texts include, Texts exclude, Texts everywhere, const nb::bytes& join) {
               options.include = texts(include);
               options.exclude = texts(exclude);
               options.everywhere = texts(everywhere);
               options.join = view_of(join);
             });
}

/// A staged tree, which stays in use until release().
struct Tree {
  std::optional<StagedData> data;
};

inline void bind_staged_trees(nb::module_& module) {
  nb::class_<FileList>(module, "FileList")
      .def("__len__", &FileList::size)
      .def_prop_ro("is_shard", &FileList::is_shard)
      .def("at", [](const FileList& list, std::size_t index) { return path_to_python(list.at(index)); });

  const auto address_of = [](const Tree& tree) {
    const StagedData& data = tree.data.value();
    return bytes_to_python(TreeAddress{.tree = data.path(), .is_shard = data.is_shard()}.encode());
  };
  nb::class_<Tree>(module, "Tree")
      .def_prop_ro("path", [](const Tree& tree) { return tree.data.value().path(); })
      .def_prop_ro("files", [](const Tree& tree) { return tree.data.value().files(); })
      .def_prop_ro("address", address_of)
      .def_prop_ro("bytes", [](const Tree& tree) { return tree.data.value().bytes(); })
      .def_prop_ro("skipped", [](const Tree& tree) { return tree.data.value().skipped(); })
      .def_prop_ro("reused", [](const Tree& tree) { return tree.data.value().reused(); })
      .def("release", [](Tree& tree) { interruptibly([&](const Interruption&) { tree.data.reset(); }); });
}

/// `options`, for a call that logs to Python and ends when `interruption` asks.
template <class Options>
Options for_python(Options options, const Interruption& interruption) {
  options.stop = interruption.stop.get_token();
  options.on_log = Records::callback();
  return options;
}

inline void bind_staging(nb::module_& module) {
  using namespace nb::literals;
  bind_stage_options(module);
  bind_staged_trees(module);

  const auto stage = [](JobContext& job, const SourcePaths& sources, const StageOptions& options, nb::handle stop) {
    const auto tree = make_for_this_process<Tree>();
    const auto work = [&](const Call& all) {
      tree->data = held_result(stage_for_python(all, sources, options), options.remove_at_end, all.timeout());
    };
    collectively(job, stage_call_name(sources, options), options.stall_timeout, work, stop);
    return tree;
  };
  module.def("stage", stage, "job"_a, "sources"_a, "options"_a, "stop"_a.none());

  const auto alone = [](const SourcePaths& sources, const StageOptions& options, nb::handle stop) {
    const auto tree = make_for_this_process<Tree>();
    interruptibly([&](const Interruption& call) { tree->data = stage_alone(sources, for_python(options, call)); },
                  stop);
    return tree;
  };
  module.def("stage_alone", alone, "sources"_a, "options"_a, "stop"_a.none());

  const auto send = [](const fs::path& local, const fs::path& destination, bool replace, std::optional<Seconds> timeout,
                       int retries, std::optional<int> rank, nb::handle stop) {
    const StageOutOptions options{replace, timeout, retries, rank};
    fs::path name;
    interruptibly([&](const Interruption& call) { name = stage_out(local, destination, for_python(options, call)); },
                  stop);
    return name;
  };
  module.def("stage_out", send, "local"_a, "destination"_a, "replace"_a, "stall_timeout"_a.none(), "retries"_a,
             "rank"_a.none(), "stop"_a.none());

  const auto index = [](const fs::path& source, bool allow_unterminated, std::optional<Seconds> timeout,
                        nb::handle stop) {
    const IndexOptions options{allow_unterminated, timeout};
    std::vector<fs::path> indexes;
    interruptibly([&](const Interruption& call) { indexes = make_index(source, for_python(options, call)); }, stop);
    return indexes;
  };
  module.def("make_index", index, "source"_a, "allow_unterminated"_a, "stall_timeout"_a.none(), "stop"_a.none());

  const auto make_archive = [](const fs::path& folder, const fs::path& archive, int level, std::size_t threads,
                               std::optional<Seconds> timeout, nb::handle stop) {
    const PackOptions options{level, threads, timeout};
    interruptibly([&](const Interruption& call) { pack(folder, archive, for_python(options, call)); }, stop);
  };
  module.def("pack", make_archive, "folder"_a, "archive"_a, "level"_a, "threads"_a, "stall_timeout"_a.none(),
             "stop"_a.none());
}

}  // namespace ddpnode::detail
