#include "core/text.hpp"

#include <gtest/gtest.h>

namespace ks = kernelscope;

TEST(text, printable_escapes_what_would_disturb_a_terminal) {
  EXPECT_EQ(ks::printable("layers.3.q \xCE\xB1"), "layers.3.q \xCE\xB1");
  EXPECT_EQ(ks::printable("a\x1b[2J\n"), "a\\x1b[2J\\x0a");
  EXPECT_EQ(ks::printable("\xC2\x9B"), "\\u009b");
  EXPECT_EQ(ks::printable(std::string{'\xE2', '\x80', '\xAE'}), "\\u202e");
  EXPECT_EQ(ks::printable("\xFF\xC0\x80\xE2\x82"), "\\xff\\xc0\\x80\\xe2\\x82");
}

TEST(text, globs_match_whole_names) {
  EXPECT_TRUE(ks::matches_glob("layers.*.q", "layers.3.attn.q"));
  EXPECT_TRUE(ks::matches_glob("*", ""));
  EXPECT_TRUE(ks::matches_glob("a?c",
                               "a\xCE\xB1"
                               "c"));
  EXPECT_FALSE(ks::matches_glob("layers.*.q", "layers.3.qk"));
  EXPECT_FALSE(ks::matches_glob("?", ""));
}

TEST(text, natural_order_sorts_numbers_by_value) {
  EXPECT_TRUE(ks::natural_less("layer2", "layer10"));
  EXPECT_FALSE(ks::natural_less("layer10", "layer2"));
  EXPECT_TRUE(ks::natural_less("a", "a0"));
  EXPECT_NE(ks::natural_less("a01", "a1"), ks::natural_less("a1", "a01"));
  EXPECT_TRUE(ks::natural_less("99999999999999999999998", "99999999999999999999999"));
}
