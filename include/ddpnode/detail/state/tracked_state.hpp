// All that a Checkpointer saves, as the files of a checkpoint and back. See docs/formats.md for the format.
#pragma once

#include <ddpnode/collectives.hpp>
#include <ddpnode/detail/checkpoint/shares.hpp>
#include <ddpnode/detail/checkpoint/store.hpp>
#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/state/common_state.hpp>
#include <ddpnode/detail/state/host_copier.hpp>
#include <ddpnode/detail/state/optimizer_state.hpp>
#include <ddpnode/detail/transport/tensors.hpp>
#include <list>

namespace ddpnode::detail {

/// Safetensors files by name, with a place in memory for each tensor. A tied tensor is copied once.
inline SnapshotSource snapshot_source_of(std::vector<std::pair<std::string, NamedTensors>> files) {
  SnapshotSource source;
  std::map<const void*, std::size_t> offsets;
  std::vector<std::pair<torch::Tensor, std::size_t>> copies;
  for (auto& [name, tensors] : files) {
    SnapshotFile& file = source.files.emplace_back(SnapshotFile{.name = name, .tensors = lay_out(tensors)});
    for (const auto& named : tensors) {
      const auto [offset, is_new] = offsets.try_emplace(named.second.unsafeGetTensorImpl(), source.bytes);
      file.offsets.push_back(offset->second);
      if (!is_new) continue;
      copies.emplace_back(named.second, source.bytes);
      source.bytes += round_up(named.second.nbytes(), cache_line);
    }
  }
  source.copy_to = [copies = std::move(copies)](char* memory) {
    std::map<c10::DeviceIndex, HostCopier> gpus;
    for (const auto& [tensor, offset] : copies) {
      if (tensor.is_cuda()) {
        gpus.try_emplace(tensor.device().index(), tensor.device()).first->second.add(tensor, memory + offset);
      } else {
        copy_elements(tensor, memory + offset);
      }
    }
    for (auto& [index, copier] : gpus) copier.finish();
  };
  return source;
}

/// together(), for work whose failure is "cannot <action>: <cause>".
inline void together_to(const MpiCall& call, const std::string& action, const std::function<void()>& work) {
  const auto failure = failure_of(work);
  call.agree(call.name(), failure ? std::optional(concat("cannot ", action, ": ", *failure)) : std::nullopt);
}

/// One tensor of a safetensors file that only `root` has. Collective.
inline torch::Tensor broadcast_entry(const Job& job, int root, std::string_view file, const TensorEntry& entry) {
  torch::Tensor tensor = job.topology().rank() == root ? tensor_from(file, entry) : empty_for(entry, torch::kCPU);
  ddpnode::broadcast(job, tensor, root);
  return tensor;
}

/// Refers to the user's objects, and its items refer to it, so it never moves.
class TrackedState : NonCopyable {
 public:
  explicit TrackedState(Log log) : log_(std::move(log)) {
    add("random", tracked(at::globalContext().defaultGenerator(torch::kCPU)), true);
  }

  void track(const std::string& name, Trackable item, bool per_rank) {
    add(name, std::visit([&](const auto& one) { return to_tracked(one); }, item), per_rank);
    if (std::holds_alternative<const torch::jit::Module*>(item)) item = &scripts_.back();
    named_.emplace_back(name, item);
    const auto* module = std::get_if<torch::nn::Module*>(&item);
    if (module == nullptr) return;
    if (!per_rank) modules_.emplace(name, *module);
    for (const torch::Tensor& parameter : (*module)->parameters()) {
      if (parameter.is_cuda() && !has("random-cuda"))
        add("random-cuda", tracked(at::globalContext().defaultGenerator(parameter.device())), true);
    }
  }

  /// See Tracked::note_start. track() has done so too, for a program that never resumes.
  void note_start() const {
    for (const Items* items : {&job_, &own_}) {
      for (const auto& item : *items) item.second.note_start();
    }
  }

  /// What must be the same on all ranks.
  [[nodiscard]] std::string signature() const {
    std::string names;
    for (const auto& item : job_) names += concat(names.empty() ? "" : ", ", item.first);
    return concat('{', names, '}');
  }

  /// This rank's own part, for rank 0. `buffers` are from compare().
  [[nodiscard]] std::string capture_own(int rank, const NamedTensors& buffers = {}) const {
    nlohmann::json values = nlohmann::json::object();
    for (const auto& [name, item] : named_) {
      auto* const* optimizer = std::get_if<torch::optim::Optimizer*>(&item);
      if (optimizer != nullptr && own_.contains(name) && shares_of(**optimizer))
        fail("cannot save '", name, "': a sharded optimiser needs track(), not track_per_rank()");
    }
    NamedTensors tensors;
    for (const auto& [name, tracked] : own_) {
      SavedState saved = capture_one(name, tracked);
      values[name] = std::move(saved.value);
      for (const auto& named : saved.tensors)
        tensors.emplace_back(concat(rank, '/', name, '/', named.first), named.second);
    }
    for (const auto& [name, buffer] : buffers)
      tensors.emplace_back(concat(rank, '/', own_buffers_name, '/', name), buffer);
    return to_wire(values.dump(), encode_safetensors(std::move(tensors)));
  }

  using Collected = std::map<std::string, SavedState>;

  /// The items that every rank can capture. They, and the outlines of the others, also go into `common`.
  [[nodiscard]] Collected capture_common(CommonState& common) const {
    Collected collected;
    for (const auto& [name, tracked] : job_) {
      const auto outline = for_saving(name, tracked.outline);
      outline ? common.add(name, *outline) : common.add(name, collected[name] = capture_one(name, tracked));
    }
    return collected;
  }

  /// The modules that all ranks have, by name.
  [[nodiscard]] const std::map<std::string, torch::nn::Module*>& modules() const { return modules_; }

  /// Adds the items that are spread over the ranks, made whole on rank 0. Collective.
  void collect(const MpiCall& call, Collected& collected) const {
    for (const auto& [name, tracked] : job_) {
      if (auto saved = tracked.collect ? tracked.collect(call) : std::nullopt) {
        make_storable(saved->value);
        collected.emplace(name, std::move(*saved));
      }
    }
  }

  /// About how large the job's part is. Throws for what cannot be saved.
  [[nodiscard]] std::size_t expected_bytes(bool has_stepped) const {
    std::vector<std::pair<std::string, NamedTensors>> files;
    for (const auto& [name, tracked] : job_) {
      if (has_stepped || !tracked.runs_users_code) files.emplace_back(name, capture_one(name, tracked).tensors);
    }
    return snapshot_source_of(std::move(files)).bytes;
  }

  /// The job's part, with what capture_own() gave on each rank.
  [[nodiscard]] SnapshotSource capture(const std::vector<std::string>& ranks, Collected collected) const {
    std::vector<std::pair<std::string, NamedTensors>> files;
    nlohmann::json state = {{"job", nlohmann::json::object()}, {"ranks", nlohmann::json::array()}};
    for (const auto& [name, tracked] : job_) {
      const auto whole = collected.find(name);
      SavedState saved = whole == collected.end() ? capture_one(name, tracked) : std::move(whole->second);
      state["job"][name] = std::move(saved.value);
      if (!saved.tensors.empty() || name == "model")
        files.emplace_back(name + ".safetensors", std::move(saved.tensors));
    }
    NamedTensors tensors;
    for (const std::string& part : ranks) {
      WireReader reader(part);
      state["ranks"].push_back(nlohmann::json::parse(reader.text()));
      const std::string_view file = reader.text();
      for (const TensorEntry& entry : parse_safetensors(file))
        tensors.emplace_back(entry.name, tensor_from(file, entry));
    }
    files.emplace_back(ranks_file_name, std::move(tensors));
    SnapshotSource source = snapshot_source_of(std::move(files));
    source.files.push_back({state_file_name, state.dump() + '\n'});
    return source;
  }

  /// Takes back the checkpoint that `root` has read. If any of it does not fit on any rank,
  /// nothing is changed and all throw. Collective.
  void restore(const Job& job, const MpiCall& call, int root, LoadedCheckpoint loaded, const fs::path& folder) const {
    const std::string action = concat("resume from ", folder);
    const Comm& world = call.context().world;
    CheckpointShares shares;
    together_to(call, action, [&] {
      if (world.rank() == root) shares = split_into_shares(loaded, static_cast<std::size_t>(world.size()));
    });
    const std::string common = call.broadcast(std::move(shares.common), root);
    const std::string own = scatter_bytes(call, world, std::move(shares.ranks), root);

    CheckpointManifest manifest;
    std::map<std::string, PlannedItem> job_plan;
    std::map<std::string, PlannedItem> own_plan;
    std::string_view own_file;
    together_to(call, action, [&] {
      WireReader texts(common);
      manifest = parse_checkpoint_manifest(texts.text());
      job_plan = plan(job_, texts.text(), job, [&](const std::string& name) {
        const auto file = std::ranges::find(manifest.files, name + ".safetensors", &CheckpointFile::name);
        return file == manifest.files.end() ? std::vector<TensorEntry>() : file->tensors;
      });
      if (own.empty()) return;
      texts = WireReader(own);
      const std::string_view values = texts.text();
      own_file = texts.text();
      const auto entries_of = [&, all = parse_safetensors(own_file)](const std::string& name) {
        return entries_under(all, concat(world.rank(), '/', name, '/'));
      };
      own_plan = plan(own_, values, job, entries_of);
      if (const std::vector<TensorEntry> buffers = entries_of(own_buffers_name); !buffers.empty())
        own_plan[own_buffers_name] = {buffers, plan_own_buffers(modules_, buffers)};
    });

    const torch::NoGradGuard no_grad;
    for (const auto& [name, item] : job_plan) {
      const std::string file = std::move(loaded.files[name + ".safetensors"]);
      for (std::size_t i = 0; i < item.entries.size(); ++i)
        item.restoration.targets[i].copy_(
            item.restoration.part_of(i, broadcast_entry(job, root, file, item.entries[i])));
    }
    call.together([&] {
      for (const auto& [name, item] : own_plan) {
        for (std::size_t i = 0; i < item.entries.size(); ++i)
          item.restoration.targets[i].copy_(tensor_from(own_file, item.entries[i]));
        item.restoration.commit();
      }
      for (const auto& [name, item] : job_plan) item.restoration.commit();
    });
    if (manifest.ranks == world.size() || world.rank() != 0) return;
    job.log().warning("the checkpoint was saved by ", counted(manifest.ranks, "rank"), " and this job has ",
                      world.size(), ": per-rank state is restored only for ranks that both have");
  }

 private:
  using Items = std::map<std::string, Tracked>;
  struct PlannedItem {
    std::vector<TensorEntry> entries;
    Restoration restoration;
  };

  [[nodiscard]] bool has(const std::string& name) const { return own_.contains(name) || job_.contains(name); }

  void add(const std::string& name, Tracked item, bool per_rank) {
    if (!is_plain_name(name, false) || name.size() > 100 || name == "ranks") {
      fail("cannot track '", name, "': use up to 100 letters, digits, '_' and '-', but not 'ranks'");
    }
    if (has(name)) fail("cannot track '", name, "': the name is taken");
    item.note_start();
    (per_rank ? own_ : job_).emplace(name, std::move(item));
  }

  template <class T>
  static Tracked to_tracked(T* item) {
    return tracked(*item);
  }
  Tracked to_tracked(const torch::jit::Module* script) { return tracked(scripts_.emplace_back(*script)); }
  static Tracked to_tracked(const ErasedValue& value) { return tracked(value); }
  Tracked to_tracked(torch::optim::Optimizer* optimizer) const {
    return tracked(*optimizer, {[this] { return known_parameters(); }});
  }

  /// The tracked tensors and the parameters of the tracked modules, as they are now. The first name of each counts.
  [[nodiscard]] KnownParameters known_parameters() const {
    KnownParameters known;
    const auto add = [&](const std::string& name, const torch::Tensor& tensor) {
      known.emplace(tensor.unsafeGetTensorImpl(), NamedTensor{name, tensor});
    };
    for (const auto& [name, item] : named_) {
      if (const auto* tensor = std::get_if<torch::Tensor*>(&item)) add(name + ':', **tensor);
      const auto* module = std::get_if<torch::nn::Module*>(&item);
      if (module == nullptr) continue;
      for (const auto& parameter : (*module)->named_parameters())
        add((name == "model" ? "" : name + ':') + parameter.key(), *parameter);
    }
    return known;
  }

  /// Returns `work()`. Its error names the item.
  template <class Work>
  static std::invoke_result_t<Work> for_saving(const std::string& name, const Work& work) {
    std::invoke_result_t<Work> result;
    if (const auto failure = torch_failure_of([&] { result = work(); })) fail("cannot save '", name, "': ", *failure);
    return result;
  }

  [[nodiscard]] SavedState capture_one(const std::string& name, const Tracked& tracked) const {
    SavedState saved = for_saving(name, [&] {
      SavedState captured = tracked.capture();
      make_storable(captured.value);
      return captured;
    });
    if (!saved.warning.empty() && warned_of_.insert(name).second) log_.warning("'", name, "': ", saved.warning);
    return saved;
  }

  /// Those whose names start with `prefix`, without it.
  static std::vector<TensorEntry> entries_under(const std::vector<TensorEntry>& all, const std::string& prefix) {
    std::vector<TensorEntry> entries;
    for (const TensorEntry& entry : all) {
      if (entry.name.starts_with(prefix)) entries.emplace_back(entry).name.erase(0, prefix.size());
    }
    return entries;
  }

  static std::map<std::string, PlannedItem> plan(
      const Items& items, std::string_view saved_values, const Job& job,
      const std::function<std::vector<TensorEntry>(const std::string&)>& entries) {
    nlohmann::json values = parse_state(saved_values);
    std::vector<std::string> names;
    for (const auto& item : items) names.insert(item.first == "model" ? names.begin() : names.end(), item.first);
    std::map<std::string, PlannedItem> planned;
    for (const std::string& name : names) {  // another model explains all else that differs, so it comes first
      if (!values.contains(name)) {
        if (items.at(name).required) fail("it has no '", name, "'");
        if (job.topology().is_global_master())
          job.log().warning("the checkpoint has no '", name, "', which stays as it is");
        continue;
      }
      try {
        PlannedItem& item = planned[name];
        item.entries = entries(name);
        restore_floats(values[name]);
        item.restoration = items.at(name).plan(values[name], item.entries);
        if (!item.restoration.warning.empty() && job.topology().is_global_master())
          job.log().warning("'", name, "' ", item.restoration.warning);
      } catch (const std::exception& error) {
        fail(name == "model" ? "" : concat("'", name, "' does not fit: "), error.what());
      }
    }
    return planned;
  }

  Log log_;
  mutable std::set<std::string> warned_of_;
  std::list<ScriptMirror> scripts_;
  Items job_;
  Items own_;
  std::vector<std::pair<std::string, Trackable>> named_;  // in the order of tracking
  std::map<std::string, torch::nn::Module*> modules_;
};

}  // namespace ddpnode::detail
