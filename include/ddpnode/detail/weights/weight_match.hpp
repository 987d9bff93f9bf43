// Which saved tensor goes into which of a model's. Pure functions.
#pragma once

#include <ddpnode/detail/base/words.hpp>
#include <ddpnode/detail/weights/safetensors.hpp>
#include <map>
#include <set>

namespace ddpnode::detail {

struct SavedWeight {
  TensorEntry entry{};
  std::size_t file = 0;   ///< the number of the shard that has it
  bool is_alias = false;  ///< a second name of a tied tensor, known only from the file's metadata
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorEntry, name, dtype, shape, begin, end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SavedWeight, entry, file, is_alias)

struct ModelWeight {
  TensorEntry entry{};
  std::size_t memory = 0;  ///< the same for all names of a tied tensor
};

struct WeightMatch {
  std::vector<std::pair<std::size_t, std::size_t>> copies{};  ///< from a saved tensor to one of the model's
  std::set<std::string> missing{};
  std::set<std::string> unused{};
  std::set<std::string> other_shape{};
  std::vector<std::string> differences{};  ///< the same, in words
};

inline std::string describe_mismatch(const TensorEntry& saved, const TensorEntry& own) {
  return concat("'", own.name, "' was saved as ", describe_entry(saved), " but is ", describe_entry(own),
                " in the model");
}

/// "module" serves as well as "module.".
inline std::string without_prefix(const std::string& name, const std::string& prefix) {
  if (prefix.empty() || !name.starts_with(prefix)) return name;
  return name.substr(prefix.size() + (name[prefix.size()] == '.' ? 1 : 0));
}

/// Old releases of PyTorch had no scalars, and wrote one as [1].
inline bool shapes_fit(const TensorEntry& saved, const TensorEntry& own) {
  const auto is_one_number = [](const TensorEntry& entry) {
    return entry.shape.empty() || entry.shape == std::vector<std::int64_t>{1};
  };
  return saved.shape == own.shape || (is_one_number(saved) && is_one_number(own));
}

/// As in Python, a file need not have BatchNorm's counter.
inline bool may_be_absent(const std::string& name) { return concat('.', name).ends_with(".num_batches_tracked"); }

/// The saved tensor that stands for each name. One that had the prefix counts before one that had not, and any
/// before an alias.
inline std::map<std::string, std::size_t> saved_by_name(const std::vector<SavedWeight>& saved,
                                                        const std::string& prefix) {
  const auto claim = [&](std::size_t i) {
    return std::pair(saved[i].entry.name.starts_with(prefix), !saved[i].is_alias);
  };
  std::map<std::string, std::size_t> by_name;
  for (std::size_t i = 0; i < saved.size(); ++i) {
    std::size_t& holder = by_name.try_emplace(without_prefix(saved[i].entry.name, prefix), i).first->second;
    if (claim(i) > claim(holder)) holder = i;
  }
  return by_name;
}

/// A tied tensor needs only one of its names. A tensor whose dtype is among the `unreadable` goes nowhere.
inline WeightMatch match_weights(const std::vector<SavedWeight>& saved, const std::vector<ModelWeight>& model,
                                 const std::string& prefix, const std::set<std::string>& unreadable = {}) {
  const std::map<std::string, std::size_t> by_name = saved_by_name(saved, prefix);
  const auto place_of = [&](std::size_t i) {
    return std::tuple(saved[i].file, saved[i].entry.begin, saved[i].entry.end);
  };
  WeightMatch match;
  std::set<std::size_t> used;
  std::set<decltype(place_of(0))> used_by_alias;
  std::set<std::size_t> filled;
  for (std::size_t own = 0; own < model.size(); ++own) {
    const TensorEntry& target = model[own].entry;
    const auto found = by_name.find(target.name);
    if (found == by_name.end()) continue;
    const SavedWeight& source = saved[found->second];
    if (unreadable.contains(source.entry.dtype)) continue;
    if (shapes_fit(source.entry, target)) {
      match.copies.emplace_back(found->second, own);
      used.insert(found->second);
      if (source.is_alias) used_by_alias.insert(place_of(found->second));
      filled.insert(model[own].memory);
    } else if (!source.is_alias) {
      match.other_shape.insert(target.name);
      match.differences.push_back(describe_mismatch(source.entry, target));
    }
  }
  for (std::size_t i = 0; i < saved.size(); ++i) {
    if (saved[i].is_alias || used.contains(i) || used_by_alias.contains(place_of(i))) continue;
    const std::string name = without_prefix(saved[i].entry.name, prefix);
    match.unused.insert(name);
    if (by_name.at(name) != i) {
      match.differences.push_back(concat("'", name, "' was saved both with and without the prefix"));
    } else if (unreadable.contains(saved[i].entry.dtype)) {
      match.differences.push_back(
          concat("'", name, "' is ", saved[i].entry.dtype, ", which this LibTorch cannot convert"));
    } else if (!match.other_shape.contains(name)) {
      match.differences.push_back(concat("the model has no '", name, "'"));
    }
  }
  for (const auto& [entry, memory] : model) {
    const bool has_other_shape = match.other_shape.contains(entry.name);
    if (!has_other_shape && (filled.contains(memory) || may_be_absent(entry.name))) continue;
    match.missing.insert(entry.name);
    if (!has_other_shape && !match.unused.contains(entry.name))
      match.differences.push_back(concat("'", entry.name, "' was not saved"));
  }
  return match;
}

/// The prefix under which most of the `missing` names were saved, or none.
inline std::string likely_prefix(const std::vector<SavedWeight>& saved, const std::set<std::string>& missing) {
  std::map<std::string, std::size_t> counts;
  for (const SavedWeight& one : saved) {
    const std::string name = one.entry.name.substr(0, 1000);
    for (auto dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      if (missing.contains(name.substr(dot + 1))) ++counts[name.substr(0, dot + 1)];
    }
  }
  const auto most = std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; });
  return most != counts.end() && 2 * most->second > missing.size() ? most->first : "";
}

}  // namespace ddpnode::detail
