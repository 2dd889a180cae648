#include "report/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "core/environment.hpp"
#include "core/format.hpp"

namespace kernelscope {
namespace {

constexpr std::chrono::milliseconds first_draw(500);
constexpr std::chrono::milliseconds between_draws(100);
constexpr int bar_width = 30;
constexpr const char* erase_line = "\r\x1b[K";

bool can_draw() { return isatty(STDERR_FILENO) != 0 && environment_value("TERM") != "dumb"; }

/// A job in the background would draw over what its owner is typing.
bool in_background() {
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  return foreground > 0 && foreground != getpgrp();
}

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

bool has_terminal() { return can_draw() && !in_background(); }

void start_fresh_line() {
  // A full line of spaces wraps unless it begins in the first column.
  if (has_terminal()) std::fputs((std::string(terminal_width(), ' ') + erase_line).c_str(), stderr);
}

progress_bar::progress_bar() : enabled_(can_draw()), next_draw_(clock::now() + first_draw) {}

void progress_bar::close() {
  const std::lock_guard lock(mutex_);
  if (enabled_.exchange(false) && visible_) std::fputs(erase_line, stderr);
}

void progress_bar::update(std::string_view stage, std::int64_t done, std::int64_t total) {
  if (!enabled_ || total <= 0) return;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || !enabled_) return;
  const clock::time_point now = clock::now();
  if (stage != stage_) {
    stage_ = stage;
    stage_start_ = now;
    stage_first_ = done;
  }
  if (now < next_draw_) return;
  next_draw_ = now + between_draws;
  if (in_background()) return;

  const double share = std::clamp(static_cast<double>(done) / static_cast<double>(total), 0.0, 1.0);
  const auto filled = static_cast<std::size_t>(share * bar_width);
  std::string line = formatted("{} {:3}% [{}{}]", stage_, static_cast<int>(share * 100), std::string(filled, '#'),
                               std::string(bar_width - filled, '-'));
  const double seconds = std::chrono::duration<double>(now - stage_start_).count();
  if (seconds >= 1 && done > stage_first_ && done < total) {
    const double left = seconds * static_cast<double>(total - done) / static_cast<double>(done - stage_first_);
    line += formatted(" {:.0f} s left", std::max(left, 1.0));
  }
  // A line that wraps cannot be erased.
  line.resize(std::min(line.size(), terminal_width() - 1));
  std::fputs((erase_line + line).c_str(), stderr);
  visible_ = true;
}

}  // namespace kernelscope
