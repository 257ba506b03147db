#include "core/load/formats/json_lines.h"

#include <algorithm>
#include <array>
#include <future>

namespace retrograde {
namespace {

/// Whole lines, parsed at once as the items of a list.
struct Batch {
    /// Each line ends in a line break. Empty at the end of the entry.
    std::string lines;
    std::string asList;
    simdjson::dom::parser parser;
    /// Nothing if some line is at fault.
    std::optional<Json> list;

    void parse() {
        asList.assign("[").append(lines).back() = ']';
        std::size_t count = 1;
        for (std::size_t end = 0; (end = asList.find('\n', end)) != std::string::npos; ++count) {
            asList[end] = ',';
        }
        asList.reserve(asList.size() + simdjson::SIMDJSON_PADDING);
        simdjson::dom::element root;
        list.reset();
        if (parser.parse(asList).get(root) == simdjson::SUCCESS && simdjson::dom::array(root).size() == count) {
            list.emplace(root);
        }
    }

    void deliver(const std::function<void(const Json&)>& receive) {
        if (list) {
            list->forEach([&](const Json& line) {
                if (!line.isObject()) {
                    throw Corrupt("it is not a JSON object");
                }
                receive(line);
            });
            return;
        }
        for (std::string_view rest = lines; !rest.empty(); rest.remove_prefix(rest.find('\n') + 1)) {
            receive(parseJson(parser, rest.substr(0, rest.find('\n'))));
        }
    }
};

} // namespace

void forEachJsonLine(const ZipArchive& archive, const std::string& entry,
                     const std::function<void(const Json&)>& receive) {
    ZipArchive::Reader reader(archive, entry);
    std::string unfinished;
    const auto fill = [&](Batch& batch) {
        batch.lines.assign(unfinished);
        unfinished.clear();
        for (std::string_view piece = reader.next(); !piece.empty(); piece = reader.next()) {
            const std::size_t end = piece.rfind('\n');
            batch.lines.append(piece.substr(0, end));
            if (end != std::string_view::npos) {
                unfinished.assign(piece.substr(end + 1));
                batch.lines += '\n';
                break;
            }
        }
        if (!batch.lines.empty()) {
            batch.lines.append(batch.lines.ends_with('\n') ? "" : "\n");
            batch.parse();
        }
    };
    std::array<Batch, 2> batches;
    fill(batches[0]);
    for (std::size_t turn = 0; !batches[turn].lines.empty(); turn = 1 - turn) {
        // If `receive` throws, the future waits for its thread as it is destroyed.
        std::future<void> next = std::async(fill, std::ref(batches[1 - turn]));
        batches[turn].deliver(receive);
        next.get();
    }
}

} // namespace retrograde
