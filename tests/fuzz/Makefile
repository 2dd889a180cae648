# Used by `run`, from the repository's root. It builds only what the parsers need, with a compiler of its own.

OUT ?= build/fuzz
CLANG ?= clang++
# -O0 builds in half the time. For a long run, set OPTIMIZE=-O1.
OPTIMIZE ?= -O0

FLAGS := -std=c++20 $(OPTIMIZE) -gline-tables-only -Iinclude -Isrc -D_GLIBCXX_ASSERTIONS \
         -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
SOURCES := $(filter-out src/io/save.cpp src/io/output_file.cpp,$(shell find src/io src/trace/format -name "*.cpp")) \
           $(wildcard src/core/*.cpp) src/backend/cpu/parallel.cpp tests/fuzz/fuzz_readers.cpp
OBJECTS := $(SOURCES:%.cpp=$(OUT)/%.o)

all: $(OUT)/seeds $(OUT)/fuzz_readers

$(OUT)/seeds: tests/fuzz/make_seeds.py
	rm -rf $@ $@.new && python3 $< $@.new && mv $@.new $@

$(OUT)/fuzz_readers: $(OBJECTS)
	$(CLANG) -fsanitize=address,undefined,fuzzer $^ -lz -o $@

# Parsing the standard headers is most of each file's time, so it is done once.
$(OUT)/standard.pch:
	printf '#include <%s>\n' algorithm charconv functional map memory mutex set string unordered_map vector >$(OUT)/standard.hpp
	$(CLANG) $(FLAGS) -fpch-instantiate-templates -x c++-header $(OUT)/standard.hpp -o $@

$(OUT)/%.o: %.cpp $(OUT)/standard.pch
	mkdir -p $(@D)
	$(CLANG) $(FLAGS) -include-pch $(OUT)/standard.pch -MMD -MP -c $< -o $@

-include $(OBJECTS:.o=.d)
