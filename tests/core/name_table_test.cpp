#include "core/name_table.hpp"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace ks = kernelscope;

TEST(name_table, numbers_names_as_a_map_does) {
  std::mt19937 random(1);
  ks::name_table table;
  std::map<std::string, std::size_t> expected;
  for (int round = 0; round < 20000; ++round) {
    std::string name(random() % 8, '\0');
    for (char& letter : name) letter = static_cast<char>(random() % 4);
    const auto known = expected.find(name);
    ASSERT_EQ(table.find(name), known == expected.end() ? std::nullopt : std::optional(known->second));
    const auto [place, added] = expected.emplace(name, expected.size());
    const auto [number, is_new] = table.add(name);
    ASSERT_EQ(std::pair(number, is_new), std::pair(place->second, added));
  }
  EXPECT_EQ(table.size(), expected.size());
}

TEST(name_table, tells_apart_more_names_than_its_hashes_can) {
  // Among this many, about ten pairs share their 32 bits.
  constexpr std::size_t count = 300000;
  ks::name_table table;
  for (std::size_t number = 0; number < count; ++number) ASSERT_EQ(table.add(std::to_string(number)).number, number);
}
