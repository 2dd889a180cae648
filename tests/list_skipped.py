"""Ends ./run test with what was skipped and why:  list_skipped.py BUILD_FOLDER JUNIT_FILE..."""

import re
import sys
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree


def reason_for(case, skipped):
    # GoogleTest's reason is in its output, and that of a whole Python file is in a tuple's text.
    if found := re.search(r": Skipped\n(.+)", case.findtext("system-out") or ""):
        return found[1]
    if skipped.get("message") == "collection skipped":
        return re.sub(r"^.*?Skipped: |.\)$", "", skipped.text)
    return skipped.get("message") or "no reason is given"


def group_of(case):
    """A Python test's file, or a GoogleTest's suite."""
    if case.get("status"):
        return case.get("name").split(".")[0]
    return (case.get("classname") or case.get("name")).removeprefix("tests.").replace(".", "/") + ".py"


def has_failed(case):
    # CTest also marks as skipped a test whose program is missing.
    could_not_start = case.get("status") == "notrun" and not case.find("skipped").get("message").startswith("SKIP_")
    return could_not_start or case.find("failure") is not None or case.find("error") is not None


def main(build, *files):
    passed, failed, skipped = 0, 0, defaultdict(Counter)
    for case in (case for file in files for case in ElementTree.parse(file).iter("testcase")):
        if has_failed(case):
            failed += 1
        elif case.get("status") == "disabled":
            skipped["disabled"][group_of(case)] += 1
        elif (mark := case.find("skipped")) is not None:
            skipped[reason_for(case, mark)][group_of(case)] += 1
        else:
            passed += 1

    print("\nSkipped, and why:")
    for reason, groups in sorted(skipped.items()):
        print(f"{sum(groups.values()):5}  {reason}\n       in {', '.join(sorted(groups))}")
    if not any(Path(build).glob("bin/*_gpu_test")):
        print("  all  the tests in .cu files: this build has no GPU support")
    print(f"{passed} passed, {failed} failed, {sum(sum(groups.values()) for groups in skipped.values())} skipped")


if __name__ == "__main__":
    main(*sys.argv[1:])
