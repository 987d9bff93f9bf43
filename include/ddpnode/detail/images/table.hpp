// Text as rows of cells, as spreadsheets write it and people type it, and the rows that name each image.
#pragma once

#include <ddpnode/detail/images/folder.hpp>
#include <unordered_map>

namespace ddpnode::detail::images {

struct Row {
  std::size_t line;
  Words cells{};  ///< the last is not empty
  bool has_file_name = false;

  /// Empty past the last.
  [[nodiscard]] std::string_view operator[](std::size_t column) const {
    return column < cells.size() ? std::string_view(cells[column]) : std::string_view();
  }

  /// Makes one cell of those from `first` to before `end`.
  void join(std::size_t first, std::size_t end) {
    if (end <= first) return;
    const auto from = cells.begin() + static_cast<std::ptrdiff_t>(first),
               to = from + static_cast<std::ptrdiff_t>(end - first);
    *from = join_words({from, to});
    cells.erase(from + 1, to);
  }
};
using Rows = std::vector<const Row*>;

/// Takes "a ""quoted"" text" off the front of `rest`. A quote that is never closed is left as an ordinary character.
inline std::string take_quoted(std::string_view& rest) {
  std::string text;
  for (std::size_t at = 1; rest.starts_with('"') && at < rest.size(); ++at) {
    if (rest.substr(at, 2) == "\"\"") {
      ++at;
    } else if (rest[at] == '"') {
      rest.remove_prefix(at + 1);
      return text;
    }
    text += rest[at];
  }
  return {};
}

/// The rows that have a separator, of which a space stands for any blanks. With `long_names`, the first cell runs to
/// the end of a file's name.
inline std::vector<Row> read_table(std::string_view rest, char separator, bool long_names) {
  const std::string ends = separator == ' ' ? " \t\n" : std::string{separator, '\n'};
  std::vector<Row> rows;
  for (std::size_t line = 1; !rest.empty();) {
    Row row{line};
    const std::string_view start = rest;
    for (bool more = true; more;) {
      rest.remove_prefix(std::min(rest.find_first_not_of(separator == '\t' ? " " : " \t"), rest.size()));
      std::string cell = take_quoted(rest);
      const std::size_t end = rest.find_first_of(ends);
      cell += rest.substr(0, end);
      row.cells.emplace_back(without_blanks_around(cell));
      const bool is_file_name = is_image_name(row.cells.back()) && !url_scheme(row.cells.back());
      if (is_file_name && !std::exchange(row.has_file_name, true) && long_names) row.join(0, row.cells.size());
      more = end != std::string_view::npos && rest[end] != '\n';
      rest.remove_prefix(end == std::string_view::npos ? rest.size() : end + 1);
    }
    line += static_cast<std::size_t>(std::ranges::count(start.substr(0, start.size() - rest.size()), '\n'));
    if (row.cells.size() < 2) continue;
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    rows.push_back(std::move(row));
  }
  return rows;
}

/// A cell as a path, without the folders that lie above the staged tree.
inline std::string path_in(std::string cell, const Names& images) {
  std::ranges::replace(cell, '\\', '/');
  for (std::string_view tail = cell; is_image_name(tail); tail = after_slash(tail)) {
    if (std::ranges::binary_search(images, tail)) return std::string(tail);
  }
  return cell.substr(cell.starts_with("./") ? 2 : 0);
}

/// The rows that name each image in one column: by its path or the end of that, with or without the suffix.
struct NameColumn {
  NameColumn(const std::vector<Row>& rows, std::size_t column, const Names& images) : index(column) {
    bool counts_rows = false;  // pandas and R number the rows in a first column without a heading
    for (const Row& row : rows) {
      counts_rows = counts_rows || (by_name_->empty() && column == 0 && row[0].empty() && row.cells.size() > 2);
      if (row[column].empty() || ((counts_rows || row.has_file_name) && is_number(row[column]))) continue;
      (*by_name_)[path_in(std::string(row[column]), images)].push_back(&row);
    }
    for (const std::string_view image : images) {
      const Rows*& own = of_image.emplace_back();
      for (std::string_view name = image; own == nullptr && !name.empty(); name = after_slash(name)) {
        auto entry = by_name_->find(std::string(name));
        if (entry == by_name_->end()) entry = by_name_->find(std::string(name.substr(0, name.rfind('.'))));
        if (entry != by_name_->end()) own = &entry->second;
      }
      if (own == nullptr) continue;
      if (found++ == 0 || own->front() < first) first = own->front();
    }
  }

  std::size_t index;
  std::vector<const Rows*> of_image;  ///< null for one without a row
  std::size_t found = 0;
  const Row* first = nullptr;

 private:
  std::unique_ptr<std::unordered_map<std::string, Rows>> by_name_ =
      std::make_unique<decltype(by_name_)::element_type>();
};

struct LabelTable {
  std::vector<Row> rows;
  bool has_blanks;  ///< as its separator
  std::size_t width = 0;
  std::vector<NameColumn> columns{};  ///< those that name an image

  /// The first of those that name most.
  [[nodiscard]] const NameColumn& names() const { return *std::ranges::max_element(columns, {}, &NameColumn::found); }
};

/// The table under the first separator with which one column names all images. Throws if there is none.
inline LabelTable find_images(std::string_view text, const Names& images) {
  std::size_t found = 0, missing = 0;
  for (const auto& [separator, long_names] :
       {std::pair(',', false), {';', false}, {'\t', false}, {'|', false}, {' ', false}, {' ', true}}) {
    LabelTable table{read_table(text, separator, long_names), separator == ' '};
    for (const Row& row : table.rows) table.width = std::max(table.width, row.cells.size());
    for (std::size_t column = 0; column < table.width; ++column) {
      if (table.columns.emplace_back(table.rows, column, images).found == 0) table.columns.pop_back();
    }
    if (table.columns.empty() || table.names().found <= found) continue;
    found = table.names().found;
    if (found == images.size()) return table;
    const auto& of_image = table.names().of_image;
    missing = static_cast<std::size_t>(std::ranges::find(of_image, nullptr) - of_image.begin());
  }
  const std::size_t others = images.size() - found - 1;
  fail("has no line for ", images[missing], others > 0 ? ", nor for " + counted(others, "other image") : "",
       !is_utf8(text) ? ", and is not UTF-8"
       : found == 0   ? ": a line must hold the name of an image and its class, such as \"1.jpg,cat\""
                      : "");
}

}  // namespace ddpnode::detail::images
