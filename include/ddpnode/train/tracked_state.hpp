// All that a Checkpointer saves, as the files of a checkpoint and back. See docs/checkpoints.md for the format.
#pragma once

#include <ddpnode/collectives.hpp>
#include <ddpnode/train/checkpoint_shares.hpp>
#include <ddpnode/train/optimizer_state.hpp>
#include <ddpnode/train/snapshot.hpp>

namespace ddpnode::detail {

/// The files of a checkpoint, and which tensor is to be copied where in memory. A tied tensor is copied once.
class Capture {
 public:
  void add_json(std::string name, const nlohmann::json& value) {
    files.push_back({std::move(name), value.dump() + '\n'});
  }

  void add_tensors(std::string name, NamedTensors tensors) {
    SnapshotFile& file = files.emplace_back(SnapshotFile{.name = std::move(name), .tensors = lay_out(tensors)});
    for (const auto& named : tensors) {
      const auto [place, is_new] = offsets_.try_emplace(named.second.unsafeGetTensorImpl(), bytes);
      file.offsets.push_back(place->second);
      if (!is_new) continue;
      copies_.emplace_back(named.second, bytes);
      bytes += round_up(named.second.nbytes(), cache_line);
    }
  }

  void copy_to(char* memory) const {
    for (const auto& [tensor, offset] : copies_) copy_elements(tensor, memory + offset);
  }

  std::vector<SnapshotFile> files;
  std::size_t bytes = 0;

 private:
  std::map<const void*, std::size_t> offsets_;
  std::vector<std::pair<torch::Tensor, std::size_t>> copies_;
};

/// Copies the tensors of a file that `root` has into `targets` on all ranks, one at a time. Collective.
inline void broadcast_file(const Job& job, int root, std::string_view file, const std::vector<TensorEntry>& entries,
                           const std::vector<torch::Tensor>& targets) {
  const torch::NoGradGuard no_grad;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    torch::Tensor tensor =
        job.topology().rank() == root ? tensor_from(file, entries[i]) : empty_for(entries[i], torch::kCPU);
    torch::Tensor bytes = torch::from_blob(
        tensor.data_ptr(), {static_cast<std::int64_t>(tensor.nbytes())}, [tensor](void*) {}, torch::kByte);
    if (tensor.numel() > 0) ddpnode::broadcast(job, bytes, root);
    targets[i].copy_(tensor);
  }
}

class TrackedState {
 public:
  void add(const std::string& name, Tracked tracked, bool per_rank) {
    if (!is_plain_name(name, false) || name.size() > 100 || name == "ranks") {
      fail("cannot track '", name, "': use up to 100 letters, digits, '_' and '-', but not 'ranks'");
    }
    if (job_.contains(name) || own_.contains(name)) fail("cannot track '", name, "': the name is taken");
    (per_rank ? own_ : job_).emplace(name, std::move(tracked));
  }

  /// Makes the parameters of a tracked module, or a tracked tensor, known to optimisers.
  void name_parameters(const std::string& name, const torch::nn::Module& module) {
    namers_.emplace_back([prefix = name == "model" ? "" : name + ':', &module](ParameterNames& names) {
      for (const auto& item : module.named_parameters())
        names.emplace(item.value().unsafeGetTensorImpl(), prefix + item.key());
    });
  }
  void name_parameters(const std::string& name, const torch::Tensor& tensor) {
    namers_.emplace_back(
        [name, &tensor](ParameterNames& names) { names.emplace(tensor.unsafeGetTensorImpl(), name + ':'); });
  }

  [[nodiscard]] ParameterNames parameter_names() const {
    ParameterNames names;
    for (const auto& namer : namers_) namer(names);
    return names;
  }

  [[nodiscard]] bool has(const std::string& name) const { return own_.contains(name) || job_.contains(name); }

  /// What must be the same on all ranks.
  [[nodiscard]] std::string signature() const {
    std::string names;
    for (const auto& item : job_) names += concat(names.empty() ? "" : ", ", item.first);
    return concat('{', names, '}');
  }

  /// This rank's own part, for rank 0.
  [[nodiscard]] std::string capture_own(int rank) const {
    nlohmann::json values = nlohmann::json::object();
    NamedTensors tensors;
    for (const auto& [name, tracked] : own_) {
      SavedState saved = capture_one(name, tracked);
      values[name] = std::move(saved.value);
      for (const auto& named : saved.tensors)
        tensors.emplace_back(concat(rank, '/', name, '/', named.first), named.second);
    }
    std::string bytes;
    put_text(bytes, values.dump());
    put_text(bytes, encode_safetensors(std::move(tensors)));
    return bytes;
  }

  /// The job's part, with what capture_own() gave on each rank.
  [[nodiscard]] Capture capture(const std::vector<std::string>& ranks) const {
    Capture capture;
    nlohmann::json state = {{"job", nlohmann::json::object()}, {"ranks", nlohmann::json::array()}};
    for (const auto& [name, tracked] : job_) {
      SavedState saved = capture_one(name, tracked);
      state["job"][name] = std::move(saved.value);
      if (!saved.tensors.empty() || name == "model")
        capture.add_tensors(name + ".safetensors", std::move(saved.tensors));
    }
    NamedTensors tensors;
    for (const std::string& part : ranks) {
      WireReader reader(part);
      state["ranks"].push_back(nlohmann::json::parse(reader.text()));
      const std::string_view file = reader.text();
      for (const TensorEntry& entry : parse_safetensors(file))
        tensors.emplace_back(entry.name, tensor_from(file, entry));
    }
    capture.add_tensors(ranks_file_name, std::move(tensors));
    capture.add_json(state_file_name, state);
    return capture;
  }

  /// Takes back the checkpoint that `root` has read, and returns its manifest. If any of it does not fit on any
  /// rank, nothing is changed and all throw. Collective.
  CheckpointManifest restore(const Job& job, const Call& call, int root, LoadedCheckpoint loaded,
                             const fs::path& folder) const {
    const auto explained = [&](const auto& work) {
      together(call, [&] {
        if (const auto failure = failure_of(work)) fail("cannot resume from ", folder, ": ", *failure);
      });
    };
    const Comm& world = call.context().world;
    CheckpointShares shares;
    explained([&] {
      if (world.rank() == root) shares = split_into_shares(loaded, static_cast<std::size_t>(world.size()));
    });
    const std::string common = broadcast_bytes(call, world, std::move(shares.common), root);
    const std::string own = scatter_bytes(call, world, std::move(shares.ranks), root);

    CheckpointManifest manifest;
    std::map<std::string, Step> job_steps;
    std::map<std::string, Step> own_steps;
    std::string_view own_file;
    explained([&] {
      WireReader texts(common);
      manifest = parse_checkpoint_manifest(texts.text());
      job_steps = plan(job_, texts.text(), job, [&](const std::string& name) {
        const auto file = std::ranges::find(manifest.files, name + ".safetensors", &CheckpointFile::name);
        return file == manifest.files.end() ? std::vector<TensorEntry>() : file->tensors;
      });
      if (own.empty()) return;
      texts = WireReader(own);
      const std::string_view values = texts.text();
      own_file = texts.text();
      own_steps = plan(own_, values, job, [&, all = parse_safetensors(own_file)](const std::string& name) {
        return entries_under(all, concat(world.rank(), '/', name, '/'));
      });
    });

    for (const auto& [name, step] : job_steps) {
      broadcast_file(job, root, loaded.files[name + ".safetensors"], step.entries, step.restoration.targets);
      loaded.files.erase(name + ".safetensors");
    }
    together(call, [&] {
      const torch::NoGradGuard no_grad;
      for (const auto& [name, step] : own_steps) {
        for (std::size_t i = 0; i < step.entries.size(); ++i)
          step.restoration.targets[i].copy_(tensor_from(own_file, step.entries[i]));
        step.restoration.commit();
      }
      for (const auto& [name, step] : job_steps) step.restoration.commit();
    });
    return manifest;
  }

 private:
  using Items = std::map<std::string, Tracked>;
  struct Step {
    std::vector<TensorEntry> entries;
    Restoration restoration;
  };

  static SavedState capture_one(const std::string& name, const Tracked& tracked) {
    try {
      SavedState saved = tracked.capture();
      make_storable(saved.value);
      return saved;
    } catch (const std::exception& error) {
      fail("cannot save '", name, "': ", error.what());
    }
  }

  /// Those whose names start with `prefix`, without it.
  static std::vector<TensorEntry> entries_under(const std::vector<TensorEntry>& all, const std::string& prefix) {
    std::vector<TensorEntry> entries;
    for (const TensorEntry& entry : all) {
      if (entry.name.starts_with(prefix)) entries.emplace_back(entry).name.erase(0, prefix.size());
    }
    return entries;
  }

  static std::map<std::string, Step> plan(const Items& items, std::string_view saved_values, const Job& job,
                                          const std::function<std::vector<TensorEntry>(const std::string&)>& entries) {
    std::map<std::string, nlohmann::json> values;
    view_of_state(saved_values).for_each([&](const std::string& name, JsonView value) {
      if (items.contains(name)) restore_floats(values[name] = value.parse());
    });
    std::vector<std::string> names;
    for (const auto& item : items) names.insert(item.first == "model" ? names.begin() : names.end(), item.first);
    std::map<std::string, Step> steps;
    for (const std::string& name : names) {  // another model explains all else that differs, so it comes first
      if (!values.contains(name)) {
        if (items.at(name).required) fail("it has no '", name, "'");
        if (job.topology().is_global_master())
          job.log().warning("the checkpoint has no '", name, "', which stays as it is");
        continue;
      }
      try {
        Step& step = steps[name];
        step.entries = entries(name);
        step.restoration = items.at(name).plan(values[name], step.entries);
      } catch (const std::exception& error) {
        fail(name == "model" ? "" : concat("'", name, "' does not fit: "), error.what());
      }
    }
    return steps;
  }

  Items job_;
  Items own_;
  std::vector<std::function<void(ParameterNames&)>> namers_;
};

}  // namespace ddpnode::detail
