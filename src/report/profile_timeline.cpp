#include <unistd.h>

#include <algorithm>
#include <map>

#include "core/text.hpp"
#include "kernelscope/detail/files.hpp"
#include "kernelscope/profile.hpp"
#include "report/json_object.hpp"
#include "report/units.hpp"

namespace kernelscope {
namespace {

using report::json_object;

/// The spans of one track in a viewer must nest. One that does not goes to a further lane.
struct lane {
  int id = 0;
  std::vector<std::int64_t> open_ends;

  /// Spans must come in order of start, the longer first.
  bool take(const profile_span& span) {
    while (!open_ends.empty() && open_ends.back() <= span.start_ns) open_ends.pop_back();
    if (!open_ends.empty() && open_ends.back() < span.end_ns) return false;
    open_ends.push_back(span.end_ns);
    return true;
  }
};

std::string lane_name(const profile_span& span, std::size_t place) {
  const std::string name = span.where.is_gpu()
                               ? formatted("{} stream {:#x}", report::device_text(span.where), span.track)
                               : formatted("thread {}", span.track);
  return place == 0 ? name : name + " (overlapping)";
}

std::string timeline_text(const profile_report& profile) {
  const int process = getpid();
  const std::int64_t origin = profile.spans.empty() ? 0 : profile.spans.front().start_ns;
  const auto microseconds = [](std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e3; };
  std::map<std::pair<int, std::uint64_t>, std::vector<lane>> tracks;
  int lane_count = 0;
  std::string events;
  const auto add = [&events](const json_object& event) {
    events.append(events.empty() ? "\n" : ",\n").append(event.text());
  };

  for (const profile_span& span : profile.spans) {
    if (span.row >= profile.rows.size())
      fail("save_timeline", "a span is of row {}, and there are {}", span.row, profile.rows.size());
    std::vector<lane>& lanes = tracks[{span.where.index(), span.track}];
    std::size_t place = 0;
    while (place < lanes.size() && !lanes[place].take(span)) ++place;
    if (place == lanes.size()) {
      lanes.push_back({++lane_count, {span.end_ns}});
      add(json_object()
              .add("ph", "M")
              .add("name", "thread_name")
              .add("pid", process)
              .add("tid", lane_count)
              .add("args", json_object().add("name", lane_name(span, place))));
    }
    add(json_object()
            .add("ph", "X")
            .add("name", profile.rows[span.row].name)
            .add("cat", span.where.is_gpu() ? "gpu" : "cpu")
            .add("pid", process)
            .add("tid", lanes[place].id)
            .add("ts", microseconds(span.start_ns - origin))
            .add("dur", microseconds(span.end_ns - span.start_ns)));
  }
  if (profile.dropped_spans > 0) {
    // Where the viewer shows it: a gap in the timeline must not pass for idle time.
    const std::string note = formatted("{} left out", counted(profile.dropped_spans, "earlier span"));
    add(json_object().add("ph", "i").add("s", "g").add("name", note).add("pid", process).add("tid", 1).add("ts", 0));
  }
  const json_object notes = json_object().add("dropped_spans", profile.dropped_spans).add("warnings", profile.warnings);
  return formatted("{{\"traceEvents\": [{}\n], \"displayTimeUnit\": \"ns\", \"otherData\": {}}}\n", events,
                   notes.text());
}

}  // namespace

void save_timeline(const profile_report& profile, const std::string& path) {
  detail::write_file("save_timeline", path, timeline_text(profile));
}

}  // namespace kernelscope
