#pragma once

#include <iostream>
#include <string>

namespace test {

/// Prints a line in one write, so that the lines of several ranks do not mix.
inline void say(const std::string& line) { std::cout << line + '\n' << std::flush; }

}  // namespace test
