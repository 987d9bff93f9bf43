// The classes of a data set, in the order of their numbers. Whatever could give one class two numbers is refused.
#pragma once

#include <clocale>
#include <cmath>
#include <cwctype>
#include <ddpnode/detail/images/folder.hpp>
#include <map>
#include <mutex>

namespace ddpnode::detail::images {

/// The same for "Big  dog." and "big dog", and for "01" and "1".
inline std::u32string plain_spelling(const std::string& name) {
  static const locale_t unicode = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const std::string text =
      is_number(name) ? concat(*parse_number<double>(name)) : join_words(split_words(name, " \t\n.,;"));
  std::u32string letters = std::filesystem::path(lower_case(text)).u32string();
  for (char32_t& letter : letters) letter = unicode != nullptr ? ::towlower_l(letter, unicode) : letter;
  return letters;
}

/// Numbers come first, in their own order. Throws for what may be a slip and no class of its own.
inline Words classes_of_table(const std::set<std::string>& labels) {
  std::map<std::u32string, std::string> spellings;
  const bool are_numbers = 2 * std::ranges::count_if(labels, is_number) > std::ssize(labels);
  for (const std::string& label : labels) {
    if (!is_utf8(label)) fail("has the class \"", label, "\", which is not UTF-8: save it as UTF-8");
    constexpr const char* remedy = ": correct the table, or give classes if that is meant";
    if (matches_any(lower_case(label), "na n/a #n/a <na> nan nan(* -nan* null") || (are_numbers && !is_number(label)))
      fail("has \"", label, "\" for a class", are_numbers ? ", among numbers" : "", remedy);
    const auto [other, is_new] = spellings.emplace(plain_spelling(label), label);
    if (!is_new) fail("has both \"", other->second, "\" and \"", label, "\" as classes", remedy);
  }
  Words classes(labels.begin(), labels.end());
  std::ranges::sort(classes, {}, [](const std::string& label) {
    return std::pair(parse_number<double>(label).value_or(INFINITY), label);
  });
  return classes;
}

/// Sorted bytewise, as torchvision sorts them. `folders` are all that lie directly below `prefix`.
inline Words classes_of_folders(const std::set<std::string>& labels, const std::set<std::string>& folders,
                                const std::string& prefix) {
  for (const std::string& folder : folders) {
    if (labels.contains(folder)) continue;
    fail("the folder ", printable(prefix + folder),
         " holds no image: if it is a class, give classes, and if not, leave it out with staging's exclude");
  }
  return {labels.begin(), labels.end()};
}

/// A validation set that lacks a class would number the later ones unlike its training set. So each list is compared
/// with those of the process's other data sets, for as long as these live, unless the program has given it.
inline std::shared_ptr<const Words> register_classes(Words classes, bool are_given) {
  static std::mutex mutex;
  static std::vector<std::weak_ptr<const Words>> lists;
  const auto own = std::make_shared<const Words>(std::move(classes));
  const std::scoped_lock lock(mutex);
  std::erase_if(lists, [](const auto& list) { return list.expired(); });
  for (const auto& list : lists) {
    const auto other = list.lock();
    if (!other || are_given) continue;
    const auto [few, many] = own->size() < other->size() ? std::pair(own, other) : std::pair(other, own);
    const std::set<std::string_view> known(many->begin(), many->end());
    const auto [moved, in_its_place] = std::ranges::mismatch(*few, *many);
    if (moved == few->end() || !std::ranges::all_of(*few, [&](const auto& name) { return known.contains(name); }))
      continue;
    fail("this data set and an earlier one would give the number ", moved - few->begin(), " to different classes, \"",
         printable(*moved), "\" and \"", printable(*in_its_place),
         "\": give both the same classes, such as the training set's classes()");
  }
  lists.emplace_back(own);
  return own;
}

}  // namespace ddpnode::detail::images
