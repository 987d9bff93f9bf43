// All that a Checkpointer saves, as the files of a checkpoint and back. See docs/formats.md for the format.
#pragma once

#include <ddpnode/collectives.hpp>
#include <ddpnode/detail/checkpoint/state_file.hpp>
#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/state/common_state.hpp>
#include <ddpnode/detail/state/optimizer_state.hpp>
#include <ddpnode/detail/state/restoring.hpp>
#include <list>

namespace ddpnode::detail {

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
    for (const TrackedItems* items : {&job_, &own_}) {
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

  /// About what a checkpoint will hold. Throws for what cannot be saved.
  [[nodiscard]] std::vector<FileLayout> expected_files(bool has_stepped, int rank) const {
    TensorFiles files;
    for (const auto& [name, tracked] : job_) {
      if (!has_stepped && tracked.runs_users_code) continue;
      const bool is_common = !for_saving(name, tracked.outline);
      if (is_common || rank == 0) add_files(files, name, capture_one(name, tracked), is_common, rank);
    }
    return files.layout();
  }

  /// The files that this rank has a part in. Rank 0 passes what capture_own() gave on each rank.
  [[nodiscard]] TensorFiles capture(int rank, const std::vector<std::string>& ranks, Collected collected) const {
    TensorFiles files;
    nlohmann::json state = {{"job", nlohmann::json::object()}, {"ranks", nlohmann::json::array()}};
    for (const auto& [name, tracked] : job_) {
      const bool is_common = collected.contains(name);
      if (!is_common && rank != 0) continue;
      SavedState saved = is_common ? std::move(collected[name]) : capture_one(name, tracked);
      state["job"][name] = saved.value;
      add_files(files, name, std::move(saved), is_common, rank);
    }
    if (rank != 0) return files;
    NamedTensors tensors;
    for (const std::string& part : ranks) {
      WireReader reader(part);
      state["ranks"].push_back(nlohmann::json::parse(reader.text()));
      const std::string_view file = reader.text();
      for (const TensorEntry& entry : parse_safetensors(file))
        tensors.emplace_back(entry.name, tensor_from(file, entry));
    }
    files.add(ranks_file_name, std::move(tensors), false);
    files.add_text(state_file_name, state.dump() + '\n');
    return files;
  }

  /// If any of the checkpoint does not fit on any rank, nothing is changed and all throw. Collective.
  void restore(const MpiCall& call, const LoadedCheckpoint& loaded, const fs::path& folder) const {
    Restoring(call, loaded, log_).run(folder, job_, own_, modules_);
  }

 private:
  static void add_files(TensorFiles& files, const std::string& name, SavedState saved, bool is_common, int rank) {
    if (!saved.tensors.empty() || name == "model")
      files.add(name + ".safetensors", std::move(saved.tensors), is_common);
    if (saved.is_sharded) files.add(shard_file_name(name, rank), std::move(saved.shards), false);
  }

  [[nodiscard]] bool has(const std::string& name) const { return own_.contains(name) || job_.contains(name); }

  void add(const std::string& name, Tracked item, bool per_rank) {
    if (!is_item_name(name) || name == "ranks") {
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

  Log log_;
  mutable std::set<std::string> warned_of_;
  std::list<ScriptMirror> scripts_;
  TrackedItems job_;
  TrackedItems own_;
  std::vector<std::pair<std::string, Trackable>> named_;  // in the order of tracking
  std::map<std::string, torch::nn::Module*> modules_;
};

}  // namespace ddpnode::detail
