// Staging, stage-out and pack, as ddpnode/_core.pyi declares them.
#pragma once

#include <ddpnode/index.hpp>
#include <ddpnode/pack.hpp>
#include <ddpnode/stage_alone.hpp>
#include <ddpnode/stage_out.hpp>

#include "arguments.hpp"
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

inline void read_limits(nb::handle mapping, StageLimits& limits) {
  if (!is_instance(mapping, "collections.abc", "Mapping")) wrong_type("limits", "a dict", mapping);
  Keywords given(mapping);
  given.read("path_bytes", limits.path_bytes);
  given.read("depth", limits.depth);
  given.read("header_bytes", limits.header_bytes);
  given.read("entries", limits.entries);
  given.read("bytes", limits.bytes);
  if (const auto unknown = given.unknown()) throw ArgumentError("there is no limit " + *unknown);
}

inline StageOptions read_stage_options(nb::handle mapping) {
  StageOptions options;
  Keywords given(mapping);
  given.read("scratch", options.scratch);
  given.read("unpack", options.unpack, {"auto", "never", "nested"});
  given.read("shard", options.shard);
  given.read("link", options.link);
  given.read("verify", options.verify);
  given.read("allow_unterminated", options.allow_unterminated);
  given.read("remove_at_end", options.remove_at_end);
  given.read("cache_limit", options.cache_limit);
  given.read("stall_timeout", options.stall_timeout);
  if (const nb::object limits = given.take("limits"); !limits.is_none()) read_limits(limits, options.limits);
  given.read("threads", options.threads);
  given.read("chunk_bytes", options.chunk_bytes);
  given.read("include", options.include);
  given.read("exclude", options.exclude);
  given.read("everywhere", options.everywhere);
  given.read("join", options.join);
  given.read("overflow", options.overflow, {"fail", "link"});
  given.read("from_file", options.from_file);
  if (const auto unknown = given.unknown())
    throw nb::type_error(concat("staging has no option ", *unknown, " or stop").c_str());
  return options;
}

/// Checked before the collective call, in which a wrong one would become a CollectiveError.
inline std::pair<nb::list, StageOptions> stage_arguments(nb::handle source, nb::handle keywords) {
  const StageOptions options = read_stage_options(keywords);
  const auto sources = argument<Words>("source", source);
  if (sources.empty() && options.from_file.empty()) throw ArgumentError("source names nothing");
  try {
    completed(options);
  } catch (const std::exception& error) {  // any other comes again in the call, where all ranks get it
    if (dynamic_cast<const ArgumentError*>(&error) != nullptr) throw;
  }
  return {paths_to_python(sources), options};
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
    return bytes_to_python(to_wire(TreeAddress{.tree = data.path(), .is_shard = data.is_shard()}));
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
  const nb::class_<StageOptions> opaque(module, "StageOptions");
  module.def("stage_arguments", stage_arguments, "source"_a.none(), "options"_a);
  bind_staged_trees(module);

  const auto stage = [](JobContext& job, const SourcePaths& sources, const StageOptions& options, nb::handle stop) {
    const auto tree = make_for_this_process<Tree>();
    const auto work = [&](const Call& all) {
      tree->data = held_result(stage_for_python(all, sources, options), options.remove_at_end, all.timeout());
      if (tree->data->is_shard()) job.shard_files = tree->data->files().size();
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

  const auto send = [](const fs::path& local, const fs::path& destination, nb::handle stop,
                       const nb::kwargs& keywords) {
    StageOutOptions options;
    Keywords given(keywords);
    given.read("replace", options.replace);
    given.read("stall_timeout", options.stall_timeout);
    given.read("retries", options.retries);
    given.read("rank", options.rank);
    return interruptibly([&](const auto& call) { return stage_out(local, destination, for_python(options, call)); },
                         stop);
  };
  module.def("stage_out", send, "local"_a, "destination"_a, "stop"_a.none(), "options"_a);

  const auto index = [](const fs::path& source, nb::handle stop, const nb::kwargs& keywords) {
    IndexOptions options;
    Keywords given(keywords);
    given.read("allow_unterminated", options.allow_unterminated);
    given.read("stall_timeout", options.stall_timeout);
    return interruptibly([&](const Interruption& call) { return make_index(source, for_python(options, call)); }, stop);
  };
  module.def("make_index", index, "source"_a, "stop"_a.none(), "options"_a);

  const auto make_archive = [](const fs::path& folder, const fs::path& archive, nb::handle stop,
                               const nb::kwargs& keywords) {
    PackOptions options;
    Keywords given(keywords);
    given.read("level", options.level);
    given.read("threads", options.threads);
    given.read("stall_timeout", options.stall_timeout);
    interruptibly([&](const Interruption& call) { pack(folder, archive, for_python(options, call)); }, stop);
  };
  module.def("pack", make_archive, "folder"_a, "archive"_a, "stop"_a.none(), "options"_a);
}

}  // namespace ddpnode::detail
