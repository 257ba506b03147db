// Joins the files of a job. The manifest of each is read, but only a few are replayed: one for each way in which the
// ranks behaved.

#include "core/load/input_error.h"
#include "core/load/recording/process_reader.h"
#include "core/load/recording/recording.h"
#include "core/trace/gap_kind.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

namespace retrograde {
namespace {

constexpr std::size_t kMostReplayed = 8;
/// How far the clocks of two machines may be apart, in seconds.
constexpr double kClockSkew = 60;

struct Member {
    std::shared_ptr<Process> process;
    recording::JobIdentity identity;
};

[[noreturn]] void refuseStranger(const std::string& path, const std::string& other, std::string_view reason) {
    throw InputError(path, fmt::format("this file and {} are not of one job: {}", other, reason));
}

/// The lower, the likelier that the fault is its own.
auto innocenceOf(const Process& process) {
    const bool hasSpell = !process.nonFinite.empty();
    return std::tuple(!process.rank, !process.unfinished, hasSpell ? process.nonFinite.back().first : INT64_MAX,
                      process.ending != Process::Ending::Failed, hasSpell ? process.nonFinite.back().position : 0,
                      process.rank);
}

/// Equal for ranks that ran the same code and ended alike.
auto conductOf(const Process& process) {
    std::set<StackId> places;
    for (const CollectiveCall& call : process.calls) {
        places.insert(call.stack);
    }
    const bool hasFailed = process.ending == Process::Ending::Failed;
    return std::tuple(process.rank ? std::string() : process.path, process.ending,
                      hasFailed ? process.endedAt : StackId(),
                      process.nonFinite.empty() ? -1 : process.nonFinite.back().first, process.unfinished.has_value(),
                      std::move(places));
}

class JobLoader {
public:
    explicit JobLoader(const RunOptions& options) : options_(options) {}

    /// Returns false for the file of a lone process.
    bool add(const std::string& path) {
        if (!paths_.insert(std::filesystem::weakly_canonical(path)).second) {
            return true;
        }
        std::optional<Member> member = read(path);
        if (!member) {
            return false;
        }
        members_.push_back(std::move(*member));
        return true;
    }

    /// A child that did not train has left no file, and one of that name may be from an earlier run.
    void addChildren() {
        for (std::size_t i = 0; i < members_.size(); ++i) {
            const Member parent = members_[i];
            for (const std::string& name : parent.identity.children) {
                const auto path = std::filesystem::path(parent.process->path)
                                      .replace_filename(std::filesystem::path(name).filename());
                if (std::filesystem::is_regular_file(path) &&
                    !paths_.contains(std::filesystem::weakly_canonical(path))) {
                    if (std::optional<Member> child = read(path); child && child->identity.id == parent.identity.id) {
                        paths_.insert(std::filesystem::weakly_canonical(path));
                        members_.push_back(std::move(*child));
                    }
                }
            }
        }
    }

    std::shared_ptr<Trace> run() {
        requireOneJob();
        const Job job = joined();
        std::vector<std::shared_ptr<Trace>> traces = replayAll(job);
        const std::shared_ptr<Trace> lead = traces.front();
        const auto whole = std::make_shared<Job>(*lead->job);
        whole->peers.assign(traces.begin() + 1, traces.end());
        lead->job = whole;
        for (const TracePtr& peer : whole->peers) {
            takeOver(*peer, *lead);
        }
        if (const std::vector<int> missing = job.missingRanks(); !missing.empty()) {
            lead->addGap({GapKind::MissingRanks, {}, ranksText(missing)});
        }
        if (const auto count = std::ranges::count(job.processes, 0U, [](const auto& each) { return each->standsFor; });
            count > 0) {
            lead->addGap({GapKind::UnreplayedRanks, {}, std::to_string(count)});
        }
        return lead;
    }

private:
    std::optional<Member> read(const std::string& path) {
        if (options_.progress && options_.progress->cancelled) {
            throw Cancelled();
        }
        const ZipArchive archive(path, options_.limits.unpackedBytes);
        try {
            const Json root = recording::parseManifest(archive, parser_);
            if (!root["job"]) {
                return std::nullopt;
            }
            recording::Manifest manifest = recording::readManifest(archive, root, std::move(sources_));
            Member member{std::make_shared<Process>(reader_.read(root, manifest)),
                          recording::ProcessReader::identityOf(root)};
            member.process->path = path;
            sources_ = std::move(manifest.sources);
            return member;
        } catch (const Corrupt& fault) {
            reportCorrupt(path, "manifest.json", fault);
        }
    }

    void requireOneJob() {
        const Member first = members_.front();
        const Member latest = *std::ranges::max_element(
            members_, {}, [](const Member& each) { return each.process->rank ? each.identity.started : 0; });
        for (const Member& member : members_) {
            if (member.identity.id != first.identity.id) {
                refuseStranger(member.process->path, first.process->path, "they were started apart");
            }
            const double skew = member.identity.host == latest.identity.host ? 0 : kClockSkew;
            const bool hasJoined = member.process->rank && latest.process->rank && !member.process->calls.empty();
            if (hasJoined && member.process->written + skew < latest.identity.started) {
                refuseStranger(member.process->path, latest.process->path, "it ended before the other began");
            }
        }
        std::ranges::stable_sort(members_, {}, [](const Member& each) { return each.process->rank.value_or(INT_MAX); });
        const auto twin = std::ranges::adjacent_find(members_, [](const Member& a, const Member& b) {
            return a.process->rank && a.process->rank == b.process->rank;
        });
        if (twin != members_.end()) {
            refuseStranger(twin->process->path, (twin + 1)->process->path,
                           fmt::format("both are of rank {}", twin->process->rank.value_or(0)));
        }
    }

    Job joined() {
        Job job{.groups = std::make_shared<const Table<GroupId, ProcessGroup>>(reader_.takeGroups())};
        for (const Member& member : members_) {
            job.worldSize = std::max(job.worldSize, member.identity.worldSize);
            job.isFake = job.isFake || member.identity.isFake;
            job.processes.push_back(member.process);
        }
        return job;
    }

    /// The one to show comes first.
    std::vector<Process*> chooseProcesses() const {
        std::vector<Process*> all;
        std::ranges::transform(members_, std::back_inserter(all),
                               [](const Member& each) { return each.process.get(); });
        std::ranges::stable_sort(all, {}, [&](const Process* each) {
            return std::pair(options_.rank && each->rank != options_.rank, innocenceOf(*each));
        });
        if (options_.rank && all.front()->rank != options_.rank) {
            throw InputError(members_.front().process->path,
                             fmt::format("no file of rank {} was given", *options_.rank));
        }
        std::vector<Process*> chosen;
        std::map<decltype(conductOf({})), Process*> byConduct;
        for (Process* process : all) {
            const auto [entry, isNew] = byConduct.try_emplace(conductOf(*process), process);
            if (all.size() <= kMostReplayed || (isNew && chosen.size() < kMostReplayed)) {
                chosen.push_back(process);
                process->standsFor = 1;
            } else if (entry->second->standsFor > 0) {
                ++entry->second->standsFor;
            }
        }
        return chosen;
    }

    std::vector<std::shared_ptr<Trace>> replayAll(const Job& job) {
        const bool hasFailedChild = std::ranges::any_of(members_, [](const Member& each) {
            return each.identity.children.empty() && each.process->ending != Process::Ending::Finished;
        });
        std::vector<std::pair<const Process*, Recording>> recordings;
        for (const Process* process : chooseProcesses()) {
            Recording recording = readRecording(process->path, options_, sources_);
            sources_ = recording.program->sources;
            // A launcher fails when its workers do.
            const bool isIdle =
                !process->rank && members_.size() > 1 && isLauncher(*process) && !hasBackward(*recording.program);
            if (!isIdle || (process->ending == Process::Ending::Failed && !hasFailedChild)) {
                recordings.emplace_back(process, std::move(recording));
            }
        }
        if (std::ranges::all_of(recordings, [](const auto& each) {
                return each.second.isEmpty && each.first->ending == Process::Ending::Finished &&
                       each.first->calls.empty();
            })) {
            throw InputError(members_.front().process->path,
                             "no op was recorded, so there is nothing to check: the program and the processes that it "
                             "started ran none that the recorder can see");
        }
        std::vector<std::shared_ptr<Trace>> traces;
        RunOptions options = options_;
        for (auto& [process, recording] : recordings) {
            recording.program->sources = sources_;
            const std::shared_ptr<Trace>& trace =
                traces.emplace_back(replayRecording(process->path, std::move(recording), options));
            const auto own = std::make_shared<Job>(job);
            own->own = process;
            trace->job = own;
            trace->rank = process->rank;
            options.runFirst = {};
        }
        return traces;
    }

    bool isLauncher(const Process& process) const {
        return std::ranges::any_of(members_, [&](const Member& each) {
            return each.process.get() == &process && !each.identity.children.empty();
        });
    }

    static bool hasBackward(const Program& program) {
        for (InstructionId id(0); id < program.instructions.nextId(); ++id.index) {
            if (const Opcode opcode = program.instructions.opcodeOf(id);
                opcode == Opcode::Backward || opcode == Opcode::Grad) {
                return true;
            }
        }
        return false;
    }

    /// What was not examined of one rank was not examined of the job.
    static void takeOver(const Trace& peer, Trace& lead) {
        for (const Gap& gap : peer.gaps) {
            lead.addGap(gap);
        }
        if (lead.replay && peer.replay && lead.replay->agrees && !peer.replay->agrees) {
            lead.replay = peer.replay;
        }
    }

    const RunOptions& options_;
    simdjson::dom::parser parser_;
    recording::ProcessReader reader_;
    Sources sources_;
    std::set<std::filesystem::path> paths_;
    std::vector<Member> members_;
};

} // namespace

std::vector<std::string> otherFilesOfJob(const std::string& path, const RunOptions& options) {
    const auto lifeOf = [&](const std::string& file) -> std::optional<std::pair<recording::JobIdentity, double>> {
        try {
            simdjson::dom::parser parser;
            const Json root = recording::parseManifest(ZipArchive(file, options.limits.unpackedBytes), parser);
            return std::pair(recording::ProcessReader::identityOf(root), root["job"]["written"].real());
        } catch (const InputError&) {
            return std::nullopt;
        } catch (const Corrupt&) {
            return std::nullopt;
        }
    };
    const std::filesystem::path own(path);
    const auto life = lifeOf(path);
    std::vector<std::string> others;
    if (!life) {
        return others;
    }
    const std::string stem = own.filename().string().substr(0, own.filename().string().find('.')) + ".";
    std::error_code failure;
    for (const auto& entry :
         std::filesystem::directory_iterator(std::filesystem::absolute(own).parent_path(), failure)) {
        const std::filesystem::path name = entry.path().filename();
        const std::string file = own.parent_path() / name;
        const auto other =
            name != own.filename() && name.string().starts_with(stem) && name.extension() == own.extension()
                ? lifeOf(file)
                : std::nullopt;
        if (other && other->first.id == life->first.id && other->second >= life->first.started &&
            life->second >= other->first.started) {
            others.push_back(file);
        }
    }
    std::ranges::sort(others);
    return others;
}

std::shared_ptr<Trace> runRecording(const std::string& path, const RunOptions& options) {
    JobLoader loader(options);
    constexpr std::string_view kAlone = "it is of a process that ran alone";
    if (!loader.add(path)) {
        if (!options.otherFiles.empty()) {
            refuseStranger(path, options.otherFiles.front(), kAlone);
        }
        return replayRecording(path, readRecording(path, options), options);
    }
    for (const std::string& other : options.otherFiles) {
        if (!loader.add(other)) {
            refuseStranger(other, path, kAlone);
        }
    }
    loader.addChildren();
    return loader.run();
}

} // namespace retrograde
