// The class of each image, from a table. One rule: take the column that a heading names or the only one that fits, and
// else refuse and list the choices. Only the lines of the images count, so titles and comments do no harm.
#pragma once

#include <unistd.h>

#include <cstring>
#include <ddpnode/detail/images/table.hpp>
#include <span>

namespace ddpnode::detail::images {

/// The lines above the first image that can head `width` cells. Among blanks, a heading of two words would shift the
/// rest.
inline Rows headings_of(const LabelTable& table, std::size_t width) {
  Rows headings;
  for (const Row& row : std::span(table.rows.data(), table.names().first)) {
    const bool fits = table.has_blanks ? row.cells.size() == width : row.cells.size() >= width;
    if (fits && !row.has_file_name) headings.push_back(&row);
  }
  return headings;
}

/// Whether a column says to which part of the data an image belongs, by its heading or by its cells.
inline bool tells_split(const LabelTable& table, const Rows& headings, std::size_t column) {
  const auto heads = [&](const Row* row) {
    return matches_any(lower_case((*row)[column]), "split subset partition fold");
  };
  const auto is_split = [&](const Rows* rows) {
    return matches_any(lower_case((*rows->front())[column]), "train training val valid validation dev test testing");
  };
  return std::ranges::any_of(headings, heads) || std::ranges::all_of(table.names().of_image, is_split);
}

/// The column of classes, and whether a heading says so. `widest` is the image's line that has most cells.
inline std::pair<std::size_t, bool> class_column(const LabelTable& table, const Row& widest, std::string_view wanted) {
  const Words usual{"label", "labels", "class", "category", "target", "predictionstring"};
  const Words sought = wanted.empty() ? usual : Words{lower_case(wanted)};
  const Rows headings = headings_of(table, widest.cells.size());
  std::set<std::size_t> named, filled;
  for (std::size_t column = 0; column < table.width; ++column) {
    const auto names = [&](const Row* row) { return std::ranges::count(sought, lower_case((*row)[column])) > 0; };
    const auto fills = [&](const Rows* rows) { return !(*rows->front())[column].empty(); };
    if (column == table.names().index) continue;
    if (std::ranges::any_of(headings, names)) named.insert(column);
    if (std::ranges::any_of(table.names().of_image, fills)) filled.insert(column);
  }
  if (named.size() == 1) return {*named.begin(), true};
  if (named.empty() && wanted.empty()) {
    const std::size_t next = table.names().index + 1;
    // pandas and R number the rows in a first column without a heading.
    if (filled.size() > 1 && !headings.empty() && (*headings[0])[0].empty() && is_number(widest[0])) filled.erase(0);
    if (filled.empty()) return {next, false};
    if (filled.size() == 1 && !tells_split(table, headings, *filled.begin())) return {*filled.begin(), false};
    const bool is_wordnet_id = widest[next].size() == 9 && widest[next][0] == 'n' && is_number(widest[next].substr(1));
    if (is_wordnet_id && headings.empty()) return {next, false};  // as in Tiny ImageNet, before a box
  }
  Words choices;
  for (const std::size_t column : named.empty() ? filled : named)
    choices.push_back(concat('"', (headings.empty() ? widest : *headings[0])[column], '"'));
  fail(named.empty() && !wanted.empty() ? concat("has no column headed ", wanted) : "leaves the class open",
       ": it could be ", join_some(choices, 40), " on line ", (headings.empty() ? widest : *headings[0]).line,
       ". Give the column's heading as label_column, or head it alone \"label\". The headings must be one line with ",
       "a cell for each of the ", widest.cells.size(), " on line ", widest.line);
}

/// The same, once it is sure which cells and which image a line has. Among blanks, a class of several words looks like
/// several cells, so it counts only if another line shows that there are two columns.
inline std::size_t class_column(LabelTable& table, std::string_view wanted) {
  const NameColumn& names = table.names();
  const auto [least, most] =
      std::ranges::minmax(names.of_image, {}, [](auto* rows) { return rows->front()->cells.size(); });
  const Row &narrowest = *least->front(), &widest = *most->front();
  if (table.has_blanks && names.index == 0 && narrowest.cells.size() == 2 &&
      headings_of(table, widest.cells.size()).empty()) {
    for (Row& row : table.rows) row.join(1, row.cells.size());
  }
  const auto [column, is_named] = class_column(table, widest, wanted);
  if (table.has_blanks && is_named && narrowest.cells.size() != widest.cells.size())
    fail("has fewer cells on line ", narrowest.line, " than headings: separate the cells with commas");
  // Images that are named by numbers are also found among row numbers.
  for (const NameColumn& other : table.columns) {
    const std::size_t count = names.of_image.size();
    if (2 * other.found <= count || (other.index == column && (is_named || other.found < count))) continue;
    for (std::size_t image = 0; image < count; ++image) {
      if (other.of_image[image] == nullptr || other.of_image[image]->front() == names.of_image[image]->front())
        continue;
      const Row& row = *names.of_image[image]->front();
      fail("leaves the image open: it could be \"", row[names.index], "\" or \"", row[other.index], "\" on line ",
           row.line, ". Write the names with their suffixes, or remove one of the columns");
    }
  }
  return column;
}

/// ImageNet's tables follow each class in a cell with the four numbers of a box. pandas writes the class 12 as 12.0 if
/// its column has a gap.
inline Words classes_in(std::string_view cell) {
  if (cell.ends_with(".0") && is_number(cell)) cell.remove_suffix(2);
  Words words = split_words(cell), texts = words;
  const std::size_t numbers = std::erase_if(texts, is_number);
  return texts.empty() ? words : numbers >= 4 ? texts : Words{std::string(cell)};
}

/// Excel saves tab-separated "Unicode Text" as UTF-16, with a byte-order mark. Other files stay as they are.
inline std::string from_utf16(std::string bytes) {
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return bytes;
  std::u16string units(bytes.size() / 2, u'\0');
  std::memcpy(units.data(), bytes.data(), 2 * units.size());
  if (units[0] != u'\ufeff') ::swab(bytes.data(), units.data(), 2 * std::ssize(units));
  if (failure_of([&] { bytes = std::filesystem::path(units).native(); })) fail("it is not valid UTF-16");
  return bytes;
}

/// The class of each of `images`, which are sorted. The message of an Error is to follow the name of the file.
inline Words read_labels(std::string file, const Names& images, std::string_view heading) {
  if (file.starts_with("PK\3\4")) fail("is a workbook or a zip: save the table as CSV");
  if (file.starts_with("{\"") || file.starts_with("[{")) fail("is JSON: save the table as CSV");
  if (const auto problem = failure_of([&] { file = plain_text(from_utf16(file)); })) fail("cannot be read: ", *problem);
  LabelTable table = find_images(file, images);
  const std::size_t column = class_column(table, heading);
  Words labels;
  Names taken_by(table.rows.size());
  for (std::size_t image = 0; image < images.size(); ++image) {
    const std::string_view name = images[image];
    const Row& first = *table.names().of_image[image]->front();
    std::string& label = labels.emplace_back();
    for (const Row* row : *table.names().of_image[image]) {
      if ((*row)[column].empty()) fail("has no class for ", name, " on line ", row->line);
      for (const std::string& one : classes_in((*row)[column])) {
        if (label.empty()) label = one;
        if (one == label) continue;
        fail("gives ", name, " two classes: \"", label, "\" on line ", first.line, " and \"", one, "\" on line ",
             row->line);
      }
    }
    std::string_view& owner = taken_by[static_cast<std::size_t>(&first - table.rows.data())];
    if (!owner.empty()) fail("could mean ", owner, " or ", name, " on line ", first.line, ": write more of the path");
    owner = name;
  }
  return labels;
}

}  // namespace ddpnode::detail::images
